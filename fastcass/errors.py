"""Everything fastcass raises, divided by what has to change.

Each error is only a message, so it pickles and crosses process borders whole.
"""

__all__ = [
    "AuthenticationError",
    "ClusterError",
    "ConfigError",
    "DataError",
    "Error",
    "LocalServerError",
    "MissingExtraError",
    "RankError",
    "SchemaError",
    "StateError",
    "StoppedError",
]


class Error(Exception):
    """The root of every error that fastcass raises."""


class ConfigError(Error, ValueError):
    """An argument, a setting or a `where` clause is wrong."""


class SchemaError(Error, ValueError):
    """The table, a column or its type is not what was asked for."""


class DataError(Error, ValueError):
    """A row holds a value that does not fit its array."""


class ClusterError(Error):
    """The cluster could not be reached, or did not answer properly."""


class AuthenticationError(ClusterError):
    """The cluster refused the login, or the role lacks a permission."""


class StateError(Error, ValueError):
    """A saved state does not fit this loader, or the rows that it points at."""


class RankError(Error):
    """Another rank failed, left or disagrees, so this one cannot go on."""


class StoppedError(Error):
    """The epoch was cut short on this side: closed, interrupted or timed out."""


class LocalServerError(Error):
    """The local server could not be installed, started or stopped."""


class MissingExtraError(Error, ImportError):
    """A feature needs a package that is not installed."""
