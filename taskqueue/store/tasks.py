"""What a client does to tasks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from taskqueue.model.view import Record, TaskView
from taskqueue.store.store import Store

TAIL_BYTES = 8192
"""The most of a task's newest output that a view can carry."""
BATCH = 200
ENDED = b"ended"
"""The wake-up on a task's ending channel when it has become final."""


class Piece(NamedTuple):
    """Kept output. `offset` lies past the one asked for if the bytes between were dropped."""

    data: bytes
    offset: int
    size: int
    attempt: int
    latest_attempt: int
    attempt_over: bool
    task_over: bool


def ending_channel(task_id: str) -> str:
    return f"task:{task_id}"


def output_channel(task_id: str) -> str:
    return f"output:{task_id}"


def receipts_channel(task_id: str) -> str:
    return f"receipts:{task_id}"


def written_in(message: bytes) -> tuple[int, int, bytes] | None:
    """The attempt, offset and bytes that a wake-up on the output channel carries, if any."""
    if not message or message == ENDED:
        return None
    attempt, offset, data = message.split(b" ", 2)
    return int(attempt), int(offset), data


async def launch(
    store: Store,
    record: Record,
    spec: Mapping[str, Any],
    *,
    joined: Mapping[str, Any],
    parent_token: str | None,
    replicas: int,
) -> TaskView:
    """The record steers the scripts. The spec is for the worker alone, and goes when the task ends."""
    arguments = {"task": record, "joined": joined, "token": parent_token}
    return TaskView(await store.run_making_room("launch", arguments, json.dumps(spec), replicas=replicas))


async def read(
    store: Store, ids: Sequence[str], *, tail: int, settle: str | None = None, skip_missing: bool = False
) -> list[TaskView]:
    views: list[TaskView] = []
    for start in range(0, len(ids), BATCH):
        arguments = {
            "ids": ids[start : start + BATCH],
            "tail": tail,
            "settle": settle,
            "skip_missing": skip_missing,
        }
        views += map(TaskView, await store.run("read", arguments))
    return views


async def not_live(store: Store, ids: Sequence[str]) -> list[str]:
    """Those that are final or unknown, at a fraction of a read's cost: only a live task has a spec."""
    found = await store.commands([("EXISTS", f"{store.prefix}spec:{task_id}") for task_id in ids])
    return [task_id for task_id, live in zip(ids, found, strict=True) if not live]


async def read_output(store: Store, task_id: str, offset: int, limit: int, attempt: int | None = None) -> Piece:
    """A negative offset counts from the end."""
    arguments = {"id": task_id, "offset": offset, "limit": limit, "attempt": attempt}
    data, start, size, read_attempt, latest, attempt_over, task_over = await store.run("read_output", arguments)
    return Piece(data, start, size, read_attempt, latest, bool(attempt_over), bool(task_over))


async def read_data(store: Store, task_id: str, *names: str) -> list[bytes | None]:
    """Values that an attempt stored beside its task, such as `result`."""
    found: list[bytes | None] = (await store.commands([("HMGET", f"{store.prefix}data:{task_id}", *names)]))[0]
    return found


async def page(
    store: Store,
    shelves: Sequence[str],
    *,
    session: str | None,
    parent: str | None,
    before: int | None,
    limit: int,
    tail: int,
) -> tuple[list[TaskView], int | None]:
    """Newest first, with the `before` of the next page."""
    arguments = {"shelves": shelves, "session": session, "parent": parent, "before": before}
    views, cursor = await store.run("list", arguments | {"limit": limit, "tail": tail})
    return [TaskView(view) for view in views], cursor or None


async def ids_starting(store: Store, prefix: str) -> list[str]:
    return [found.decode() for found in await store.run("resolve", {"prefix": prefix})]


async def unfinished(store: Store, launcher: str) -> list[str]:
    ids: list[str] = []
    after = "0"
    while flat := await store.run("live", {"launcher": launcher, "after": after}):
        ids += [task_id.decode() for task_id in flat[::2]]
        after = flat[-1].decode()
    return ids


async def stop(
    store: Store,
    task_id: str,
    cause: Mapping[str, str],
    *,
    launcher: str | None = None,
    token: str | None = None,
) -> bool:
    return bool(await store.run("stop", {"id": task_id, "stop": cause, "launcher": launcher, "token": token}))


async def stop_all(store: Store, launcher: str, cause: Mapping[str, str]) -> None:
    await catch_up(store, await store.run("stop_all", {"launcher": launcher, "stop": cause}))


async def catch_up(store: Store, more_is_due: int) -> None:
    """Works off the batches that a script left, which would otherwise wait for the reconciler."""
    while more_is_due:
        more_is_due, _ = await store.run("reconcile", {})


async def remove(store: Store, task_id: str) -> None:
    await store.run("remove", {"id": task_id})


async def steer(store: Store, task_id: str, message: Mapping[str, str]) -> tuple[str, str]:
    """The receipt's state, and `not_steerable` or `ended` if the message was turned away."""
    arguments = {"id": task_id, "message_id": message["message_id"]}
    state, why = await store.run_making_room("steer", arguments, json.dumps(message))
    return state.decode(), why.decode()


async def receipt_state(store: Store, task_id: str, message_id: str) -> str | None:
    state: bytes | None = await store.run("receipt", {"id": task_id, "message_id": message_id})
    return state.decode() if state else None


async def set_hint(store: Store, task_id: str, hint: Mapping[str, str]) -> None:
    await store.run("hint", {"id": task_id, "hint": hint})
