"""The steering messages of one attempt, in order."""

import asyncio
from collections.abc import Callable

from taskqueue.store import attempts
from taskqueue.store.attempts import Claim, Steering
from taskqueue.store.store import Store
from taskqueue_workers.station import persist


class SteeringQueue:
    """For one reader. It gets every message ever sent to the task; `state` tells those of earlier attempts."""

    def __init__(self, store: Store, claim: Callable[[], Claim]) -> None:
        self._store = store
        self._claim = claim
        self._seen = 0
        self._announced = asyncio.Event()
        self._receipts: list[asyncio.Task[None]] = []

    def announce(self) -> None:
        self._announced.set()

    async def next(self) -> list[Steering]:
        """Waits for messages."""
        while True:
            await self._announced.wait()
            if found := await self.poll():
                return found

    async def poll(self, *, seal: bool = False) -> list[Steering]:
        """The next batch of messages, if any. With `seal` and none, later ones are answered `undelivered`."""
        self._announced.clear()
        try:
            found = await persist(lambda: attempts.steering(self._store, self._claim(), self._seen, seal=seal))
        except asyncio.CancelledError:
            self.announce()
            raise
        self._seen += len(found)
        if found:
            self.announce()
        return found

    def settle(self, message_id: str, state: str = "delivered") -> None:
        """Writes a receipt. It lands before the task's ending does."""
        write = persist(lambda: attempts.set_receipts(self._store, self._claim(), {message_id: state}))
        self._receipts = [task for task in self._receipts if not task.done()] + [asyncio.create_task(write)]

    async def flush(self) -> None:
        for task in self._receipts:
            await task
