"""Predict the item that a user clicks next, from that user's last 50 clicks.

    python examples/next_item.py shop.clicks

The table is `(user text, at timestamp, item int, PRIMARY KEY (user, at))`. If it is stored newest
first, the server sends only those 50 rows. FASTCASS_HOSTS names the cluster.
"""

import argparse

import torch
from torch import nn

import fastcass
from fastcass.torch import DataLoader


class Model(nn.Module):
    def __init__(self, items: int, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Embedding(items, width)
        self.recur = nn.GRU(width, width, batch_first=True)
        self.score = nn.Linear(width, items)

    def forward(self, clicks: fastcass.Padded) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the scores after each click but a user's last, and the items that came next."""
        states, _ = self.recur(self.embed(clicks.values[:, :-1]))
        is_real = clicks.mask[:, 1:]
        return self.score(states[is_real]), clicks.values[:, 1:][is_real]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="keyspace.table")
    name = parser.parse_args().table
    torch.manual_seed(0)

    items = fastcass.Table(name, "item").describe()["item"].commonest
    table = fastcass.Table(name, fastcass.Column("item", categories=items, unknown=len(items)))
    train, test = table.partitions(last=50).split([0.8, 0.2])

    model = Model(len(items) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader(train, batch_size=32, shuffle=True)
    for _ in range(4):
        for clicks in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(*model(clicks)).backward()
            optimizer.step()

    results = map(model, DataLoader(test, batch_size=256))
    hits = torch.cat([scores.argmax(1) == following for scores, following in results])
    print(f"accuracy {hits.float().mean():.3f}")


if __name__ == "__main__":
    main()
