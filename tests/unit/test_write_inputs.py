"""What `write` takes from frames and padded rows."""

import numpy as np
import pandas as pd
import pytest

from fastcass import Padded
from fastcass._ops.write.batches import batches_of
from fastcass._ops.write.design import design


def test_a_frames_index_is_left_out():
    frame = pd.DataFrame({"label": [1]}, index=pd.Index([7], name="id"))
    batches = batches_of([frame, frame.reset_index()])
    assert list(map(list, batches)) == [["label"], ["id", "label"]]


@pytest.mark.parametrize(("lengths", "recorded"), [([2, 1], -1), ([3, 3], 0)])
def test_the_padding_of_the_shortest_row_is_recorded(lengths, recorded):
    (batch,) = batches_of({"x": Padded(np.array([[5, 5, -2], [5, -1, -1]]), np.array(lengths))})
    column = design("x", batch["x"]).column
    assert (column.pad_to, column.pad_value) == (3, recorded)
