"""A number becomes the same bfloat16 whether it is decoded, filled in or written."""

import numpy as np
import pytest
import torch

from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._decode.fills import constant_row
from fastcass._ops.write import casts
from fastcass._ops.write.series import UnfitError
from fastcass.errors import SchemaError
from fastcass.torch._slabs import PageableSlabs
from tests.unit.batch.test_decoder import CellError, cast

SPEC = ColumnSpec("c", CqlType("double"))
OVERFLOW = float.fromhex("0x1.ffp127")  # Halfway from the largest bfloat16 to 2**128.


def decoded(values):
    return cast("double", "bfloat16", values, PageableSlabs()).view(torch.uint16).tolist()


def filled(values):
    return np.frombuffer(constant_row(values, "bfloat16", (len(values),), SPEC), "uint16").tolist()


def written(values):
    return casts.cast(np.array(values), "bfloat16").tolist()


@pytest.mark.parametrize("convert", [filled, written])
def test_ties_and_their_neighbours_round_as_in_the_decoder(convert):
    upper = np.arange(0, 0x7F7F, 7, dtype="uint32") << 16  # Subnormal numbers too.
    ties = (upper | 0x8000).view("float32").astype("float64")
    nan = np.array([0x7FFFFFFFFFFFFFFF], "uint64").view("float64")
    edges = [0, 1e-320, np.nextafter(OVERFLOW, 0), np.inf, np.nan, *nan]
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges])
    values = np.concatenate([values, -values])
    assert convert(values) == decoded(values)


@pytest.mark.parametrize("value", [3.4e38, -3.4e38, OVERFLOW, 1e39])
def test_a_finite_number_never_becomes_infinite(value):
    for convert, error in [(decoded, CellError), (filled, SchemaError), (written, UnfitError)]:
        with pytest.raises(error, match=r"range|does not fit"):
            convert([value])
