"""Native protocol v4 and CQL text: bytes in, bytes out, with no sockets and no clock."""
