import re

import pytest
from click.testing import CliRunner

from fastcass.cli import main


@pytest.mark.slow
def test_the_demo_learns_the_digits():
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert float(re.search(r"Accuracy on 360 test rows: ([\d.]+)%", result.output)[1]) >= 90
    assert re.search(r"[\d,]+ rows/s", result.output)
