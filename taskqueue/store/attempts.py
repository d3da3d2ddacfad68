"""What a worker does: hold its lease, and claim, feed and finish attempts. A stale token changes nothing."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from taskqueue.model.outcome import Outcome
from taskqueue.model.view import Record
from taskqueue.store.store import Store
from taskqueue.store.tasks import catch_up

CHUNK_BYTES = 8000
"""The largest stream entry. A page of output reads whole entries, so this bounds its waste."""


class Claim(NamedTuple):
    task_id: str
    token: str
    record: Record
    spec: dict[str, Any]
    steered: bool
    """Whether messages were sent before the start."""
    has_children: bool
    """Whether an earlier attempt left unfinished ones."""


class Heartbeat(NamedTuple):
    open_queues: list[str]
    kin_queues: list[str]
    running: set[str]


class Control(NamedTuple):
    cursor: str
    kind: str
    task_id: str
    detail: str


class Steering(NamedTuple):
    message_id: str
    mode: str
    """`advisory`, `interrupt` or `eof`; or for a command `bytes`, with the text in base64."""
    text: str
    state: str


async def heartbeat(
    store: Store, worker: Mapping[str, Any], *, joining: bool, control_read: str | None
) -> Heartbeat | None:
    """None if this worker was declared lost."""
    reply = await store.run("heartbeat", {"worker": worker, "joining": joining, "control_read": control_read})
    if reply is None:
        return None
    open_queues, kin_queues, running = ([each.decode() for each in part] for part in reply)
    return Heartbeat(open_queues, kin_queues, set(running))


async def retire(store: Store, owner: str, only: Sequence[str] | None = None) -> None:
    """Reports the worker's tasks lost: some of them, or all of them together with the worker."""
    await catch_up(store, await store.run("retire", {"owner": owner, "ids": only}))


async def reconcile(store: Store, site: str, emptied: Sequence[str]) -> tuple[bool, list[str]]:
    """Whether more is due, and the entries in the site's trash after those already `emptied`."""
    more, trash = await store.run("reconcile", {"site": site, "emptied": emptied})
    return bool(more), [entry.decode() for entry in trash]


async def control_messages(store: Store, owner: str, cursor: str, seconds: float) -> list[Control]:
    command = (
        "XREAD",
        "COUNT",
        500,
        "BLOCK",
        int(seconds * 1000),
        "STREAMS",
        f"{store.prefix}control:{owner}",
        cursor,
    )
    (reply,) = await store.commands([command], blocks_for=seconds)
    entries = reply[0][1] if reply else []
    return [Control(entry.decode(), *(value.decode() for value in flat[1:6:2])) for entry, flat in entries]


async def claim(store: Store, task_id: str, owner: str, token: str, replicas: int) -> Claim | None:
    reply = await store.run("claim", {"id": task_id, "owner": owner, "token": token}, replicas=replicas)
    if reply is None:
        return None
    record, spec, steered, children = reply
    return Claim(task_id, token, json.loads(record.decode()), json.loads(spec.decode()), bool(steered), bool(children))


def _attempt(claim: Claim) -> dict[str, Any]:
    return {"id": claim.task_id, "token": claim.token, "attempt": claim.record["attempt"]}


def head_bytes(cap: int) -> int:
    """How much of an output's start is kept, out of `cap`."""
    return min(cap // 4, 256 * 1024)


async def append(
    store: Store,
    claim: Claim,
    offset: int,
    data: bytes,
    *,
    skip: bool,
    live: Mapping[str, Any] | None,
    anyway: bool = False,
) -> int:
    """The stored size afterwards, or -1 if the attempt is over. `anyway` passes the memory limit."""
    cap = claim.spec["output_max_bytes"]
    step = min(CHUNK_BYTES, cap // 8)
    chunks = [data[start : start + step] for start in range(0, len(data), step)]
    arguments = _attempt(claim) | {"offset": offset, "skip": skip, "cap": cap, "head_cap": head_bytes(cap)}
    arguments["live"] = None if live is None else json.dumps(live)
    return int(await store.run_making_room("append_anyway" if anyway else "append", arguments, *chunks))


async def report(store: Store, claim: Claim, live: Mapping[str, Any], heard: bool) -> None:
    """`heard` counts as a sign of life, as output does."""
    await store.run("report", _attempt(claim) | {"live": json.dumps(live), "heard": heard})


async def nudge(store: Store, claim: Claim, notice_id: str | None) -> None:
    await store.run("nudge", _attempt(claim) | {"notice": notice_id})


async def steering(store: Store, claim: Claim, seen: int, *, seal: bool = False) -> list[Steering]:
    """A batch of messages from index `seen`. With `seal` and none to give, later ones are turned away."""
    found = []
    for raw, state in await store.run("steering", _attempt(claim) | {"seen": seen, "seal": seal}) or []:
        message = json.loads(raw)
        found.append(Steering(message["message_id"], message["mode"], message["text"], state.decode()))
    return found


async def set_receipts(store: Store, claim: Claim, states: Mapping[str, str]) -> None:
    await store.run("steering", _attempt(claim) | {"receipts": states})


async def put_data(store: Store, claim: Claim, values: Mapping[str, bytes]) -> bool:
    return bool(await store.run("put_data", _attempt(claim), *(part for pair in values.items() for part in pair)))


async def finish(
    store: Store, claim: Claim, outcome: Outcome, live: Mapping[str, Any], env_removed: bool, size: int | None = None
) -> int | None:
    """If Redis holds less than `size` bytes of output, nothing changes and the stored size is given."""
    arguments = _attempt(claim) | {
        "outcome": outcome.stored(),
        "live": json.dumps(live),
        "env_removed": env_removed,
        "size": size,
    }
    stored: int | None = await store.run("finish", arguments, *([] if outcome.result is None else [outcome.result]))
    return stored
