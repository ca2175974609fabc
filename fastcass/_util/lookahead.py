"""Streams in which a consumer can look at what is coming, without taking it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Peekable(Protocol[T_co]):
    """It is iterated once. An error is raised by that iteration, in its place, and by no method."""

    def __iter__(self) -> Iterator[T_co]: ...

    def peek(self, count: int) -> Sequence[T_co]:
        """Return up to `count` of the next items. It may leave out those that are not ready."""

    def has_more(self) -> bool:
        """Wait until it is known whether another item, or an error, is coming."""


class Lookahead(Generic[T]):
    """Makes any iterator `Peekable`. Looking ahead advances the iterator on the caller's thread."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._held: deque[T] = deque()
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[T]:
        while self.peek(1):
            yield self._held.popleft()
        if self._failure:
            raise self._failure

    def peek(self, count: int) -> Sequence[T]:
        if len(self._held) < count and not self._failure:
            try:
                self._held.extend(islice(self._items, count - len(self._held)))
            except Exception as error:
                self._failure = error
        return list(islice(self._held, count))

    def has_more(self) -> bool:
        return bool(self.peek(1) or self._failure)
