"""Score every row of a table, and store the scores. Kill it at any time, and run it again.

    python examples/score.py shop.samples shop.scores

The table is `(id uuid PRIMARY KEY, features list<float>)`. For another kind of id, pass
--id-type. FASTCASS_HOSTS names the cluster.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import fastcass


def score(features: np.ndarray) -> np.ndarray:
    """Stands for your model."""
    return np.tanh(features.mean(axis=1))


def save(state: object, path: Path) -> None:
    """A kill leaves the old state or the new one, and never half of one."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps(state))
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="keyspace.table")
    parser.add_argument("scores", help="keyspace.table, which is created if it is missing")
    parser.add_argument("--id-type", default="uuid", help="the CQL type of id")
    parser.add_argument("--state", type=Path, default=Path("score-state.json"))
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--save-every", type=int, default=100, help="in batches")
    args = parser.parse_args()

    table, scored = fastcass.Table(args.table, ["id", "features"]), 0
    with (
        fastcass.Loader(table, args.batch_size) as loader,
        # A loader gives a UUID as 16 bytes, so types= says what they are. An upsert makes it
        # harmless to score the rows since the last save a second time.
        fastcass.Writer(
            args.scores, key="id", types={"id": args.id_type}, if_exists="upsert"
        ) as writer,
    ):
        if args.state.exists():
            loader.load_state_dict(json.loads(args.state.read_text()))
        for step, (ids, features) in enumerate(loader, start=1):
            writer.write({"id": ids, "score": score(features)})
            scored += len(ids)
            if step % args.save_every == 0:
                writer.flush()  # First the rows, and then the state that says they are done.
                save(loader.state_dict(), args.state)
    args.state.unlink(missing_ok=True)
    print(f"scored {scored} rows")


if __name__ == "__main__":
    main()
