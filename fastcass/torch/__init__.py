"""PyTorch loaders that read from Cassandra."""

from fastcass._util.extras import needs_extra as _needs_extra

with _needs_extra("torch"):
    from fastcass.torch._dataloader import DataLoader
    from fastcass.torch._dataset import CassandraDataset
    from fastcass.torch._iterable import CassandraIterableDataset

__all__ = ["CassandraDataset", "CassandraIterableDataset", "DataLoader"]
