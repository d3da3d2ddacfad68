"""A seeded run of mixed tasks under faults, judged by what the tasks themselves did."""
