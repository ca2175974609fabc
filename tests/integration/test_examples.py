import pytest

from tests.support import events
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


@pytest.mark.slow
def test_the_fraud_model_learns(db):
    name = db.create(events.PAYMENTS, events.PAYMENT_COLUMNS, events.payment_rows(12_000))
    assert run_example("fraud.py", db.address, name, "2026-01-24")[0] > 0.93


@pytest.mark.slow
def test_the_forecaster_learns(db):
    rows = events.reading_rows(sensors=30, days=8)
    name = db.create(events.READINGS, "sensor, day, at, level", rows, events.NEWEST_FIRST)
    assert run_example("forecast.py", db.address, name)[0] > 0.98


@pytest.mark.slow
def test_the_next_item_model_learns(db):
    name = db.create(events.CLICKS, "user, at, item", events.click_rows(300), events.NEWEST_FIRST)
    assert run_example("next_item.py", db.address, name)[0] > 0.75
