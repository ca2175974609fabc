"""Recognises the server's refusals that differ only in the text of their message.

The protocol has one code for every invalid request, and one for every denial. All matching of a
server's English is here, and each function says whose wording it knows.
"""

import re

from fastcass._cql.messages import ErrorCode, ServerError

_CONFIG_ERROR = 0x2300


def is_transient_denial(error: ServerError) -> bool:
    """Whether Cassandra denied a request only because it failed to read its table of roles."""
    denied = error.code in (ErrorCode.UNAUTHORIZED, ErrorCode.BAD_CREDENTIALS)
    return denied and bool(re.search(r"^Unable to perform|timed out", error.message))


def is_page_size_guardrail(error: ServerError) -> bool:
    """Whether the page size is over Cassandra's `page_size_fail_threshold`."""
    return error.code == ErrorCode.INVALID and "page size" in error.message


def max_page_rows(error: ServerError) -> int | None:
    """The threshold that a page size guardrail names, if it names one."""
    match = re.search(r"threshold of (\d+)", error.message)
    return int(match[1]) if match and is_page_size_guardrail(error) else None


def is_consistency_guardrail(error: ServerError) -> bool:
    """Whether the level is among Cassandra's `read_consistency_levels_disallowed`."""
    return error.code == ErrorCode.INVALID and "consistency level" in error.message.lower()


def is_rate_limit(error: ServerError) -> bool:
    """Whether the request hit ScyllaDB's rate limit for one partition."""
    return error.code == _CONFIG_ERROR and "rate limit" in error.message.lower()


def lists_too_many_keys(message: str) -> bool:
    """Whether an `IN` list was too long.

    Cassandra says "partition keys" and Astra "partitions keys". ScyllaDB's wording is matched too.
    """
    return bool(re.search(r"partitions?.key|cartesian|IN restriction", message, re.IGNORECASE))


def needs_filtering(message: str) -> bool:
    return "ALLOW FILTERING" in message


def needs_select_masked(message: str) -> bool:
    """Whether Cassandra wants the permission to restrict a masked column.

    A scan needs it for a masked partition key, which it restricts through `token()`.
    """
    return "SELECT_MASKED" in message


def mixes_token_and_key(message: str) -> bool:
    """Whether ScyllaDB refused `token()` beside another restriction on the partition key."""
    return "both a normal relation and a token relation" in message


def max_batch_rows(error: ServerError) -> int | None:
    """Return the limit that Amazon Keyspaces names when it refuses a long batch."""
    match = re.search(r"more than ([1-9]\d*) statements", error.message)
    return int(match[1]) if match and error.code == ErrorCode.INVALID else None
