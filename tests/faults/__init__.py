"""The promises under faults: outages, lost workers, partitions and pressure."""
