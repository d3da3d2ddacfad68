"""Thin layers over the tools, for other people's agent programs."""
