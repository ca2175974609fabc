"""The errors that fastcass raises, divided by what has to change to fix them.

Each holds only a message, so it can be pickled and sent between processes without loss.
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
    """The base class of every error that fastcass raises.

    Example:
        >>> try:
        ...     fastcass.Table("no_keyspace")
        ... except fastcass.Error as error:
        ...     print(type(error).__name__)
        ConfigError
    """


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
    """The client ended the epoch early: it was closed, interrupted or timed out."""


class LocalServerError(Error):
    """The local server could not be installed, started or stopped."""


class MissingExtraError(Error, ImportError):
    """A feature needs a package that is not installed."""
