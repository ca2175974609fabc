"""The Cassandra client. Its requests run on one asyncio loop, in the thread of `Engine`."""
