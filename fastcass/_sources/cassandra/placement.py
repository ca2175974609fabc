"""Which nodes of the local data centre hold each part of the token ring.

A token's replicas are found by walking the ring from it. That is done when they are first asked
for, since a ring can have hundreds of thousands of tokens, and one rank reads few of them. The
answers are those of cassandra-driver's replication strategies, which place a whole ring at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from cassandra.metadata import NetworkTopologyStrategy, ReplicationStrategy, SimpleStrategy


class Located(Protocol):
    @property
    def datacenter(self) -> str: ...

    @property
    def rack(self) -> str: ...


H = TypeVar("H", bound=Located)


class Strategy(NamedTuple):
    """A keyspace's replication, as far as it concerns the data centre `local_dc`."""

    local_dc: str
    factor: int  # Full replicas only, so "3/1" gives 2. It is 0 if the strategy is unknown.
    by_rack: bool  # Whether each data centre has a ring of its own, on which racks take turns.

    @classmethod
    def of(cls, replication: Mapping[str, str], local_dc: str) -> Self:
        options = dict(replication)
        parsed = ReplicationStrategy.create(options.pop("class"), options)
        if isinstance(parsed, NetworkTopologyStrategy):
            factor = parsed.dc_replication_factors.get(local_dc, 0)
            return cls(local_dc, max(factor, 0), by_rack=True)
        factor = parsed.replication_factor if isinstance(parsed, SimpleStrategy) else 0
        return cls(local_dc, max(factor, 0), by_rack=False)

    def walks_over(self, host: Located) -> bool:
        """Return whether the tokens of `host` bear on which local nodes are replicas."""
        return self.factor > 0 and (not self.by_rack or host.datacenter == self.local_dc)


class Placement(Generic[H]):
    """The local replicas of each token range. Range `i` ends at `tokens[i]`.

    `owners` maps each token that the strategy walks over to its host's index in `hosts`. Hosts are
    numbered because a number is far quicker to compare.
    """

    def __init__(self, strategy: Strategy, hosts: Sequence[H], owners: Mapping[int, int]) -> None:
        self.tokens = sorted(owners)
        self._strategy = strategy
        self._hosts = hosts
        self._owners = owners
        self._racks = {number: hosts[number].rack for number in set(owners.values())}
        self._rack_count = len(set(self._racks.values())) if strategy.by_rack else 0
        self._found: dict[int, frozenset[H]] = {}

    @property
    def everywhere(self) -> frozenset[H] | None:
        """The replicas of all tokens, if the factor alone shows that they are the same for all."""
        if self._strategy.factor < len(self._racks):
            return None
        return self._local(list(self._racks))

    def replicas(self, index: int) -> frozenset[H]:
        """Return the replicas of range `index`. The one after the last token wraps to the first."""
        if (found := self._found.get(index)) is None:
            found = self._found[index] = self._local(self._choose(self._walk(index)))
        return found

    def _walk(self, index: int) -> Iterator[int]:
        """Return the owners of all tokens, once round the ring from `index`."""
        places = chain(range(index, len(self.tokens)), range(index))
        return map(self._owners.__getitem__, map(self.tokens.__getitem__, places))

    def _choose(self, walk: Iterator[int]) -> list[int]:
        """Take the first hosts of `walk`, but no second of one rack until every rack has one.

        As in the driver, a host that is put off at two of its tokens takes up two places. So with
        fewer racks than replicas, a replica may be missing, but no other node is named instead.
        """
        factor = self._strategy.factor
        chosen: list[int] = []
        put_off: list[int] = []
        racks: set[str] = set()
        for owner in walk:
            if owner in chosen:
                continue
            if len(racks) >= self._rack_count:
                chosen.append(owner)
            elif (rack := self._racks[owner]) in racks:
                put_off.append(owner)
            else:
                racks.add(rack)
                chosen += [owner, *put_off] if len(racks) == self._rack_count else [owner]
            if len(chosen) >= factor or len(set(chosen)) == len(self._racks):
                break
        return chosen[:factor]

    def _local(self, numbers: list[int]) -> frozenset[H]:
        hosts = map(self._hosts.__getitem__, numbers)
        return frozenset(host for host in hosts if host.datacenter == self._strategy.local_dc)
