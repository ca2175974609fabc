"""The program that `fastcass inspect` offers for pasting."""

import json
from collections.abc import Mapping
from typing import Any

from fastcass._spec.snapshot import without_secrets
from fastcass._spec.table import TableSpec
from fastcass.cli._survey import Recipe


def snippet(table: TableSpec, recipe: Recipe, connection: Mapping[str, Any]) -> str:
    """Return a program that reads `table`, with the given connection options but no password."""
    lines = ["import fastcass", "", "table = fastcass.Table(", f"    {_literal(table.name)},"]
    lines.append("    columns={")
    for name, options in recipe.options.items():
        entry = _literal(name)
        if options:
            entry = f"fastcass.Column({entry}, {_keywords(options)})"
        lines.append(f"        {_literal(name)}: {entry},")
    lines.append("    },")
    if any({"categories", "keys"} & options.keys() for options in recipe.options.values()):
        lines.insert(
            2, "# categories= and keys= are from a sample. table.describe() finds them all."
        )
    if recipe.nulls == "mask":
        lines.append('    nulls="mask",  # A Masked column is a pair: use its .values and .valid.')
    else:
        lines.append('    nulls="raise",  # For one that the sample missed. Or "skip", or "mask".')
    if isinstance(table.snapshot, tuple):
        lines.append(f"    snapshot={_literal([*map(without_secrets, table.snapshot)])},")
    if shown := {name: value for name, value in connection.items() if name != "password"}:
        lines.append(f"    cluster=fastcass.ClusterConfig({_keywords(shown)}),")
    lines.append(")")
    if "password" in connection:
        lines.append("# The password comes from FASTCASS_PASSWORD.")
    lines += [
        "# NumPy arrays. For tensors, use fastcass.torch.DataLoader with the same arguments.",
        'with fastcass.Loader(table, batch_size=256, shuffle="stable") as loader:',
        "    for batch in loader:",
        "        ...",
        "print(loader.stats)",
    ]
    return "\n".join(lines)


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_literal(value)}" for name, value in values.items())


def _literal(value: object) -> str:
    if isinstance(value, tuple):  # Hosts.
        value = ",".join(map(str, value))
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f'float("{value}")' if isinstance(value, float) else repr(value)
