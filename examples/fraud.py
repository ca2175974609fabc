"""Train a fraud model on a table of payments, and test it on the latest ones.

    python examples/fraud.py shop.payments 2026-01-24

The table is `(user text, at timestamp, amount decimal, country text, merchant text, signals
map<text, double>, tags set<text>, is_fraud boolean, PRIMARY KEY (user, at))`. FASTCASS_HOSTS names
the cluster.
"""

import argparse
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import fastcass
from fastcass import Column
from fastcass.torch import DataLoader

BUCKETS, WIDTH = 4096, 8


class Model(nn.Module):
    def __init__(self, countries: int, signals: int) -> None:
        super().__init__()
        self.country = nn.Embedding(countries + 1, WIDTH)
        self.merchant = nn.Embedding(BUCKETS, WIDTH)
        self.tags = nn.EmbeddingBag(BUCKETS, WIDTH)
        self.norm = nn.BatchNorm1d(1 + signals)
        self.score = nn.Linear(3 * WIDTH + 1 + signals, 1)

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        numbers = self.norm(torch.cat([batch["amount"].log1p()[:, None], batch["signals"]], 1))
        tags = self.tags(*batch["tags"].to_embedding_bag())
        words = self.country(batch["country"]), self.merchant(batch["merchant"]), tags
        return self.score(torch.cat([numbers, *words], 1))[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="keyspace.table")
    parser.add_argument("cut", type=np.datetime64, help="the first day of the test set")
    args = parser.parse_args()
    torch.manual_seed(0)

    past = fastcass.Table(args.table).filter(lambda at: at < args.cut, "at")
    seen = past.describe(rows=10_000)
    countries, signals = seen["country"].commonest, seen["signals"]
    table = fastcass.Table(
        args.table,
        {
            "amount": Column("amount", dtype="float32"),
            "country": Column("country", categories=countries, unknown=len(countries)),
            "merchant": Column("merchant", hash_buckets=BUCKETS),
            "signals": Column("signals", keys=signals.keys, fill=signals.mean, dtype="float32"),
            "tags": Column("tags", hash_buckets=BUCKETS, ragged=True),
            "label": Column("is_fraud", dtype="float32"),
        },
    )
    train = table.filter(lambda at: at < args.cut, "at")
    train = train.sample({False: 0.2, True: 1}, by="is_fraud", resample=True)
    test = table.filter(lambda at: at >= args.cut, "at")

    model = Model(len(countries), len(signals.keys))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader(train, batch_size=128, shuffle=True, drop_last=True)
    for _ in range(8):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(batch), batch["label"]).backward()
            optimizer.step()

    model.eval()
    scored = [
        (batch["label"], model(batch).detach()) for batch in DataLoader(test, batch_size=1024)
    ]
    print(f"AUC {roc_auc_score(*map(torch.cat, zip(*scored, strict=True))):.3f}")


if __name__ == "__main__":
    main()
