"""One connection reads the control messages for all of a worker's tasks."""

import json
from collections.abc import Callable

from taskqueue.store import attempts
from taskqueue.store.attempts import Control
from taskqueue_workers.attempt import Attempt
from taskqueue_workers.station import Station, persist


async def read_control(station: Station, on_drain: Callable[[], None]) -> None:
    store = station.new_store()
    while True:
        for message in await persist(
            lambda: attempts.control_messages(store, station.id, station.control_read or "0", seconds=5)
        ):
            station.control_read = message.cursor
            if message.kind == "drain":
                on_drain()
            for attempt in list(station.by_task.get(message.task_id, ())):
                _apply(message, attempt)


def _apply(message: Control, attempt: Attempt) -> None:
    match message.kind:
        case "stop" if message.detail == "cancelled":  # Other causes are echoes of this worker's own.
            attempt.stop("cancelled")
        case "steer":
            attempt.steering.announce()
        case "hint":
            attempt.set_hint(json.loads(message.detail))
        case "children":
            attempt.on_children(message.detail == "some")
