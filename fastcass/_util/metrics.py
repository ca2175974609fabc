"""Counters of one epoch's requests. They are written on the loop, and read from anywhere."""

from dataclasses import dataclass, field


@dataclass
class Traffic:
    pages: int = 0
    bytes: int = 0
    retries: int = 0
    # Summed over all pages, many of which are in flight at once.
    server_seconds: float = 0.0
    network_seconds: float = 0.0
    capped_seconds: float = 0.0
    nodes: dict[object, tuple[int, float]] = field(default_factory=dict)  # Pages and seconds.
    # The consumer writes these as it takes a page.
    takes: int = 0
    queue_fills: float = 0.0

    def answered(self, node: object, seconds: float, network_seconds: float) -> None:
        pages, total = self.nodes.get(node, (0, 0.0))
        self.nodes[node] = pages + 1, total + seconds
        self.network_seconds += min(network_seconds, seconds)
        self.server_seconds += max(seconds - network_seconds, 0)
