from typing_extensions import Buffer

ALIGNMENT: int

class Pool:
    keep_bytes: int
    total_bytes: int
    def __init__(self, keep_bytes: int) -> None: ...
    def take(self, size: int) -> Buffer: ...
