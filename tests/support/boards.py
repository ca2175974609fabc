"""Ranks on threads, which exchange their messages in memory."""

import json
import threading
from collections import defaultdict
from functools import partial

from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.ranks import Levelling


class Board:
    def __init__(self, size):
        self.size, self.rounds, self.changed = size, defaultdict(dict), threading.Condition()


class MemoryExchange:
    def __init__(self, board, rank):
        self.board, self.rank, self.round = board, rank, 0

    def leave(self, message):
        self.round += 1
        with self.board.changed:
            self.board.rounds[self.round][self.rank] = json.dumps(message)
            self.board.changed.notify_all()

    def swap(self, message):
        self.leave(message)
        sent = self.board.rounds[self.round]
        with self.board.changed:
            assert self.board.changed.wait_for(lambda: len(sent) == self.board.size, 30), "a hang"
        return [json.loads(sent[rank]) for rank in range(self.board.size)]


def levelled(loader, even, board, ahead=0):
    levelling = Levelling(even, partial(MemoryExchange, board, loader._shard.rank), ahead)
    return loader._runner.batches(loader._shard, NumpySlabs(), levelling=levelling)
