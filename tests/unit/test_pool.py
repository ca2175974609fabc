import numpy as np

from fastcass._native.pool import ALIGNMENT, Pool


def address(array):
    return np.frombuffer(array, "uint8").ctypes.data


def test_a_block_is_aligned_and_reused_once_its_last_view_dies():
    pool = Pool(1 << 20)
    lease = pool.take(1000)
    first = address(lease)
    assert first % ALIGNMENT == 0
    corner = np.ndarray((10, 10), "float32", lease)[3, 2:4]
    del lease
    other = pool.take(1000)
    assert address(other) != first
    del corner
    assert address(pool.take(990)) == first


def test_idle_blocks_are_freed_past_the_bound():
    pool = Pool(100_000)
    leases = [pool.take(10_000) for _ in range(50)]
    del leases
    assert 0 < pool.total_bytes <= 100_000


def test_a_block_is_never_much_larger_than_asked():
    pool = Pool(1 << 30)
    for size in [1 << 20, 0, 1, 999, 70_000, 900_000, 500_000]:
        assert size <= memoryview(pool.take(size)).nbytes <= size * 1.25 + ALIGNMENT
