import pytest

from bench.harness.timing import BenchError, Client, time_rounds


@pytest.mark.parametrize("wrong", [0, 999, 1001])
def test_a_wrong_row_count_in_any_round_fails_and_names_the_client(wrong):
    counts = iter([1000, wrong])
    clients = {"sound": Client(lambda: 1000, 1000), "faulty": Client(lambda: next(counts), 1000)}
    with pytest.raises(BenchError, match=f"faulty read {wrong:,} rows where 1,000 were due"):
        time_rounds(clients, 2)


def test_the_order_rotates_and_a_slow_client_stops_early():
    order = []

    def client(name, most_rounds=None):
        return Client(lambda: order.append(name) or 1, 1, most_rounds=most_rounds)

    passes = time_rounds({"a": client("a"), "b": client("b"), "c": client("c", 2)}, 4)
    assert "".join(order) == "abc" + "bca" + "ab" + "ba"
    assert [len(timed) for timed in passes.values()] == [4, 4, 2]
