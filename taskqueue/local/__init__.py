"""Local mode: a private Redis and a worker, started on demand."""
