"""Real servers and workers for tests, on private sockets and loopback ports."""
