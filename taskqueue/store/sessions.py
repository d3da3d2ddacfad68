"""Sessions and the inboxes of launchers. A launcher is `s:<session>` or `t:<parent task>`."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from taskqueue.model.view import TaskView
from taskqueue.store.store import Store
from taskqueue.store.tasks import catch_up


class Unread(NamedTuple):
    notice_id: str
    """The task's id for an ending, else `<task id>:quiet:…` or `<task id>:input:…`."""
    written: int
    view: TaskView


class Inbox(NamedTuple):
    now: int
    outstanding: int
    """The launcher's unfinished tasks, services aside."""
    unread: int
    newest: int
    notices: list[Unread]


def launcher_of(session: str, parent_id: str | None) -> str:
    return f"t:{parent_id}" if parent_id else f"s:{session}"


def inbox_channel(launcher: str) -> str:
    """Wakes on each new notice, and on each ending that leaves none."""
    return f"inbox:{launcher}"


async def read_inbox(
    store: Store,
    launcher: str,
    *,
    limit: int,
    skip: int = 0,
    tail: int = 1,
    session: str | None = None,
    joined: Mapping[str, Any] | None = None,
) -> Inbox:
    """Naming the session counts the read as a sign of its life."""
    arguments = {"launcher": launcher, "limit": limit, "skip": skip, "tail": tail, "session": session, "joined": joined}
    now, outstanding, count, newest, notices = await store.run("inbox", arguments)
    unread = [Unread(notice.decode(), written, TaskView(view)) for notice, written, view in notices]
    return Inbox(now, outstanding, count, newest, unread)


async def acknowledge(store: Store, launcher: str, notice_ids: Sequence[str]) -> None:
    for start in range(0, len(notice_ids), 500):
        await store.run("ack", {"launcher": launcher, "notices": notice_ids[start : start + 500]})


async def change(
    store: Store,
    session: str,
    *,
    turn: str | None = None,
    own_policy: str | None = None,
    ending: Mapping[str, str] | None = None,
) -> None:
    """`turn` is `open`, `closed` or `question`."""
    arguments = {"session": session, "turn": turn, "own_policy": own_policy, "ending": ending}
    await catch_up(store, await store.run("session", arguments))


async def facts(store: Store, session: str | None, limit: int = 1) -> list[dict[str, Any]]:
    return [json.loads(each) for each in await store.run("sessions", {"session": session, "limit": limit})]


async def count_query(store: Store, launcher: str, task_id: str, window_seconds: float) -> int:
    """Counts one status query, and gives how many there were in the window."""
    arguments = {"launcher": launcher, "id": task_id, "window": math.ceil(window_seconds * 1000)}
    return int(await store.run("count_query", arguments | {"request": os.urandom(6).hex()}))


async def verified(store: Store, session: str, item: str, evidence: str | None = None) -> bool:
    """With evidence, records the item as verified first."""
    return bool(await store.run("verified", {"session": session, "item": item, "evidence": evidence}))
