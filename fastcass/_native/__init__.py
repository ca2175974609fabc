"""The compiled modules. Their sources are in `csrc/`."""
