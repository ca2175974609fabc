import uuid

SAMPLE_ID = uuid.UUID(int=1)  # Of the table in samples/cache-1 and cache-2.


def pieces(folder):
    return sorted(folder.rglob("*.piece"))
