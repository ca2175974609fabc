"""From the stages that a table records to those that run."""

from dataclasses import replace
from typing import NamedTuple

from fastcass._decode.arrays import array_format
from fastcass._decode.base import BatchFormat, FirstValue
from fastcass._decode.projection import Projection
from fastcass._pipeline.stages.base import RowStage
from fastcass._pipeline.stages.hashing import KeySample, KeySplit
from fastcass._pipeline.stages.inputs import Context, StageInput
from fastcass._pipeline.stages.nulls import skipping
from fastcass._pipeline.stages.predicate import Predicate
from fastcass._sources.base import Names
from fastcass._sources.samples.grouper import Rule
from fastcass._spec.columns import Column, Stack, match_name
from fastcass._spec.schema import Schema
from fastcass._spec.stages import Filter, HashSplit, RowRule, Sample
from fastcass._spec.table import TableSpec, stages_of
from fastcass.errors import ConfigError


class RowStages(NamedTuple):
    on_rows: list[RowStage]
    on_samples: list[RowStage]


def stage_inputs(table: TableSpec) -> list[TableSpec]:
    """Return tables whose `columns` are all that the stages read, apart from the primary key."""
    rules = stages_of(table).rules
    filtered = [_input_of(table, rule) for rule in rules if isinstance(rule, Filter)]
    sampled = [rule.by for rule in rules if isinstance(rule, Sample) and rule.by]
    return filtered + [replace(table, columns=name, _stages=()) for name in sampled]


def row_stages(table: TableSpec, context: Context) -> RowStages:
    """Return a table's stages, in the order in which they run. Nulls are skipped first."""
    stages, found = stages_of(table), RowStages([], [])
    if table.nulls == "skip":
        filtered = [_input_of(table, rule) for rule in stages.rules if isinstance(rule, Filter)]
        for each in [replace(table, _stages=()), *filtered]:
            found.on_rows.extend(skipping(each, context))
    for place, rule in enumerate(stages.rules):
        is_on_rows = place < len(stages.on_rows)
        stage = _stage(table, rule, stages.rules[:place], is_on_rows, context)
        (found.on_rows if is_on_rows else found.on_samples).append(stage)
    return found


def _stage(
    table: TableSpec,
    rule: RowRule,
    earlier: tuple[RowRule, ...],
    is_on_rows: bool,
    context: Context,
) -> RowStage:
    grouping, key = None if is_on_rows else stages_of(table).grouping, context.schema.primary_key
    if isinstance(rule, Filter):
        own = replace(_input_of(table, rule), _stages=(grouping,) if grouping else ())
        return Predicate(rule.predicate, StageInput(own, context, _predicate_format))
    if grouping:
        key = Rule(grouping, context.schema, ()).key
    if isinstance(rule, HashSplit):
        alike = [each for each in earlier if isinstance(each, HashSplit)]
        splits = [each.share for each in (*alike, rule) if each.without == rule.without]
        return KeySplit(_split_key(rule, context.schema, table.name), splits)
    if grouping and rule.by and match_name(rule.by, context.schema.columns, table.name) not in key:
        raise ConfigError(
            f"After {grouping!r}, a sample has several values of {rule.by!r}, so by= cannot go by "
            f"it. Name one of {', '.join(key)}, or choose samples with filter()."
        )
    return KeySample(rule, sum(isinstance(each, Sample) for each in earlier), key, table, context)


def _split_key(split: HashSplit, schema: Schema, table: str) -> Names:
    if split.without is None:
        return schema.primary_key
    across = match_name(split.without, schema.columns, table)
    if rest := tuple(name for name in schema.partition_key if name != across):
        return rest
    raise ConfigError(
        f"The partition key of {table} is only {across!r}, so sequences across it join all "
        "partitions, and would share rows between splits. Call split() before sequences(), or "
        f"divide the table at a value of {across!r} with filter()."
    )


def _input_of(table: TableSpec, rule: Filter) -> TableSpec:
    """Return the table as the predicate sees it."""
    columns = table.columns if rule.columns is None else rule.columns
    return replace(table, columns=columns, _stages=())


def _predicate_format(projection: Projection, first_value: FirstValue) -> BatchFormat:
    """NumPy has no bfloat16, so that is float32, whether it was asked for or recorded."""
    entries = [(_for_numpy(entry), columns) for entry, columns in projection.entries]
    return array_format(projection._replace(entries=entries), first_value)


def _for_numpy(entry: Column | Stack) -> Column | Stack:
    if isinstance(entry, Stack):
        return replace(entry, dtype="float32") if entry.dtype == "bfloat16" else entry
    return replace(entry, cast="float32") if (entry.cast or entry.dtype) == "bfloat16" else entry
