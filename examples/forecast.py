"""Forecast the next 6 readings of a sensor from its last 36.

    python examples/forecast.py shop.readings

The table is `(sensor text, day date, at timestamp, level float, PRIMARY KEY ((sensor, day), at))`.
FASTCASS_HOSTS names the cluster.
"""

import argparse

import torch

import fastcass
from fastcass.torch import DataLoader

PAST, FUTURE = 36, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="keyspace.table")
    torch.manual_seed(0)

    # A sequence runs on over midnight, and all days of a sensor are in one split.
    windows = fastcass.Table(parser.parse_args().table, "level").sequences(
        PAST + FUTURE, across="day"
    )
    train, test = windows.split([0.8, 0.2])

    model = torch.nn.Linear(PAST, FUTURE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = DataLoader(train, batch_size=64, shuffle=True)
    for _ in range(3):
        for levels in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(levels[:, :PAST]), levels[:, PAST:]).backward()
            optimizer.step()

    levels = torch.from_numpy(test.read())
    error = (model(levels[:, :PAST]) - levels[:, PAST:]).square().mean()
    print(f"R2 {1 - error / levels[:, PAST:].var():.3f}")


if __name__ == "__main__":
    main()
