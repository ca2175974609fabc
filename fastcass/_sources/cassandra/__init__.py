"""Everything that touches the network. It runs on one asyncio loop, in `Runner`'s thread."""
