"""One worker under MultiWorkerMirroredStrategy, with a custom loop."""

import os
import sys

import tensorflow as tf

import fastcass
from fastcass.tensorflow import dataset, distribute
from tests.support.ranks import report

strategy = tf.distribute.MultiWorkerMirroredStrategy()
name, seen = sys.argv[2], {}
table = fastcass.Table(name, ["id", "features", "label"])
with strategy.scope():
    weights = tf.Variable(tf.zeros([8, 3]))


@tf.function
def train(batch):
    def step(ids, features, labels):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, features @ weights)
            loss = tf.nn.compute_average_loss(losses)
        return tape.gradient(loss, weights)

    weights.assign_sub(0.1 * strategy.reduce("SUM", strategy.run(step, args=batch), axis=None))


for kind, sharding in {
    "hash": "hash",
    "range": fastcass.RangeShards("day", [5]),
    "composite": fastcass.CompositeShards("day", [3, 8]),
}.items():
    with distribute(strategy, table, 64, shuffle=True, sharding=sharding) as batches:
        next(iter(batches))  # An iterator that is abandoned must not upset those that follow.
        epochs = [[], []]
        for epoch in epochs:
            for batch in batches:
                train(batch)
                epoch.append(strategy.experimental_local_results(batch[0])[0].numpy().tolist())
        seen[kind] = {"epochs": epochs, "padded_rows": batches.stats.padded_rows}

with dataset(fastcass.Table(name, "id"), 64, rank=int(os.environ["RANK"]), world_size=2) as own:
    steps = strategy.experimental_distribute_dataset(own)
    batches = map(strategy.experimental_local_results, steps)
    seen["own shard"] = [row for (batch,) in batches for row in batch.numpy().tolist()]

try:
    distribute(strategy, fastcass.Table(name, "absent" if os.environ["RANK"] == "1" else "id"), 64)
except fastcass.Error as error:
    seen["failure"] = f"{type(error).__name__}: {error}"

_, features, labels = table.read()
accuracy = ((features @ weights.numpy()).argmax(axis=1) == labels).mean()
report(seen | {"weights": weights.numpy().tolist(), "accuracy": accuracy})
