"""Text derived from output bytes: terminal clean-up, patterns and progress. No I/O."""
