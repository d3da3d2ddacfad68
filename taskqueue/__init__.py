"""Background work for AI agents."""
