"""Every Redis key and script, and the connections that carry them."""
