"""How many tickets the worker may take, and from which queues. Shared by Celery's thread and the engine's."""

import threading
from collections.abc import Callable


class Slots:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.queues: list[str] = []
        self.on_free: Callable[[], object] = lambda: None
        self._used = 0
        self._lock = threading.Lock()

    @property
    def free(self) -> bool:
        return self._used < self.limit

    @property
    def empty(self) -> bool:
        return self._used == 0

    def take(self) -> None:
        """Never waits: a parent that wakes takes its slot back even from a full worker."""
        with self._lock:
            self._used += 1

    def release(self) -> None:
        with self._lock:
            self._used -= 1
            became_free = self._used == self.limit - 1
        if became_free:
            self.on_free()
