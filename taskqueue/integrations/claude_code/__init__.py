"""The hooks behind `taskqueue hook`."""
