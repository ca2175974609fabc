import json
from itertools import islice


def listed(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return [row for batch in listed(batches) for row in batch]


def saved(loader):
    """Its state, as it comes back from a file."""
    return json.loads(json.dumps(loader.state_dict()))


def interrupted(loader, steps):
    """The first `steps` batches, and the state after them."""
    batches = iter(loader)
    return listed(islice(batches, steps)), saved(loader)


def resumed(loader, state, **options):
    loader.load_state_dict(state, **options)
    return loader


def positions_in(state):
    """Each reader's position, by its number as text."""
    return json.loads(state["progress"])["positions"]
