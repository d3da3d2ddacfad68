"""Speed and memory, side by side with other tools. Run with `make bench`."""
