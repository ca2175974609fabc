import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("flags", [[], ["-DFASTCASS_HAS_AVX2=0"]], ids=["best", "baseline"])
def test_vector_kernels_equal_a_plain_reversal(flags, tmp_path):
    include = f"-I{HERE.parents[2] / 'csrc'}"
    build = ["cc", "-O3", "-Wall", "-Werror", include, *flags, HERE / "swap_check.c"]
    subprocess.run([*build, "-o", tmp_path / "check"], check=True)
    assert subprocess.run([tmp_path / "check"]).returncode == 0
