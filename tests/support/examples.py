"""Runs a program of examples/, and makes its data from the digits that scikit-learn ships."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"


def digit_rows():
    """An id, 64 features and a label."""
    digits = load_digits()
    return list(zip(range(10_000), digits.data.tolist(), digits.target.tolist(), strict=False))


def digit_images():
    """An id, a PNG or a JPEG of one of three sizes, and a label."""
    digits = load_digits()
    for key, (pixels, label) in enumerate(zip(digits.images, digits.target.tolist(), strict=True)):
        image = Image.fromarray((pixels * 15).astype("uint8")).resize([32 + 8 * (key % 3)] * 2)
        image.save(file := io.BytesIO(), ("PNG", "JPEG")[key % 2])
        yield key, file.getvalue(), label


def run_example(name, hosts, *arguments):
    """The score that it prints, and all of its output."""
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments],
        env=os.environ | {"FASTCASS_HOSTS": hosts},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return float(re.search(r"(?:accuracy|AUC|R2) ([\d.]+)", done.stdout)[1]), done.stdout
