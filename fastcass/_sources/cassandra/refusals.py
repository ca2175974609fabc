"""Refusals that a server tells apart only in words.

The protocol has one code for every invalid request, and one for every denial. All matching of a
server's English is here, and each function says whose wording it knows.
"""

import re

from fastcass._cql.messages import ErrorCode, ServerError

_CONFIG_ERROR = 0x2300


def is_transient_denial(error: ServerError) -> bool:
    """Cassandra says "denied" also when it merely failed to read its own table of roles."""
    denied = error.code in (ErrorCode.UNAUTHORIZED, ErrorCode.BAD_CREDENTIALS)
    return denied and bool(re.search(r"^Unable to perform|timed out", error.message))


def is_page_size_guardrail(error: ServerError) -> bool:
    """Cassandra's `page_size_fail_threshold`."""
    return error.code == ErrorCode.INVALID and "page size" in error.message


def max_page_rows(error: ServerError) -> int | None:
    """The threshold that a page size guardrail names, if it names one."""
    match = re.search(r"threshold of (\d+)", error.message)
    return int(match[1]) if match and is_page_size_guardrail(error) else None


def is_consistency_guardrail(error: ServerError) -> bool:
    """Cassandra's `read_consistency_levels_disallowed`."""
    return error.code == ErrorCode.INVALID and "consistency level" in error.message.lower()


def is_rate_limit(error: ServerError) -> bool:
    """ScyllaDB's limit on the requests for one partition."""
    return error.code == _CONFIG_ERROR and "rate limit" in error.message.lower()


def lists_too_many_keys(message: str) -> bool:
    """A long `IN` list: "partition keys" in Cassandra, "partitions keys" in Astra, and ScyllaDB."""
    return bool(re.search(r"partitions?.key|cartesian|IN restriction", message, re.IGNORECASE))


def needs_filtering(message: str) -> bool:
    return "ALLOW FILTERING" in message


def needs_select_masked(message: str) -> bool:
    """Cassandra lets only some roles restrict a masked column, which `token()` of a key does."""
    return "SELECT_MASKED" in message


def mixes_token_and_key(message: str) -> bool:
    """ScyllaDB takes no `token()` beside another restriction on the partition key."""
    return "both a normal relation and a token relation" in message
