"""What can be done with a table besides looping over it: read, count, look up and write."""
