"""Helpers that know nothing of Cassandra or of epochs."""
