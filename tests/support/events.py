"""Tables as an application keeps them, with patterns that a model can learn."""

import datetime as dt
import math
from decimal import Decimal
from random import Random

START = dt.datetime(2026, 1, 1)

PAYMENTS = (
    "user text, at timestamp, amount decimal, country text, merchant text, "
    "signals map<text, double>, tags set<text>, is_fraud boolean, PRIMARY KEY (user, at)"
)
PAYMENT_COLUMNS = "user, at, amount, country, merchant, signals, tags, is_fraud"
READINGS = "sensor text, day date, at timestamp, level float, PRIMARY KEY ((sensor, day), at)"
CLICKS = "user text, at timestamp, item int, PRIMARY KEY (user, at)"
NEWEST_FIRST = "WITH CLUSTERING ORDER BY (at DESC)"


def payment_rows(count):
    """About one in twenty is fraud, which its country, merchant and signals hint at."""
    random = Random(0)
    for number in range(count):
        is_fraud = random.random() < 0.05
        country = random.choices(["DE", "FR", "US", "ZZ"], [4, 3, 3, 8 if is_fraud else 0.3])[0]
        merchant = f"m{random.randrange(10 if is_fraud and random.random() < 0.6 else 200)}"
        signals = {"velocity": random.gauss(1.5 * is_fraud, 1), "age": random.gauss(40, 10)}
        signals |= {"distance": random.gauss(is_fraud, 1)} if random.random() < 0.7 else {}
        amount = Decimal(round(100 * random.lognormvariate(3 + is_fraud, 1))) / 100
        tags = set(random.sample(["web", "app", "gift", "new"], random.randrange(3)))
        at = START + dt.timedelta(days=30 * number / count)
        yield f"u{random.randrange(500)}", at, amount, country, merchant, signals, tags, is_fraud


def reading_rows(sensors, days):
    """One reading an hour, which follows the time of day."""
    random = Random(0)
    for sensor in range(sensors):
        phase = random.uniform(0, 24)
        for hour in range(24 * days):
            at = START + dt.timedelta(hours=hour)
            level = math.sin((hour + phase) * math.tau / 24) + random.gauss(0, 0.05)
            yield f"s{sensor}", at.date(), at, level


def click_rows(users, items=40):
    """An item is usually followed by one certain other."""
    random = Random(0)
    for user in range(users):
        item = random.randrange(items)
        for minute in range(random.randrange(2, 70)):
            yield f"u{user}", START + dt.timedelta(minutes=minute), item
            item = (7 * item + 3) % items if random.random() < 0.8 else random.randrange(items)
