import pytest

from tests.support.examples import digit_images, digit_rows, run_example


@pytest.mark.slow
def test_the_map_style_program_learns(db):
    definition = "id int PRIMARY KEY, features list<float>, label int"
    name = db.create(definition, "id, features, label", digit_rows())
    assert run_example("map_style.py", db.address, name)[0] > 0.92


@pytest.mark.slow
def test_the_image_program_learns(db):
    name = db.create(
        "id int PRIMARY KEY, image blob, label int", "id, image, label", digit_images()
    )
    assert run_example("images.py", db.address, name, "--workers=2")[0] > 0.9
