"""Task data and its translation into statuses. No I/O."""
