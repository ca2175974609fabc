"""One epoch of one reader: its rows, its steps beside other ranks, and its position."""
