"""Row stages drop rows from a window, after it is filled and before it is shuffled.

They run before batching, so batches stay full. A new stage implements `RowStage` of base.py in a
file of its own, and `row_stages` of planning.py adds it for the tables that ask for it. Loaders,
counts, estimates, Arrow and the keys of a map-style dataset then all obey it.
"""
