"""Listings: tasks, sessions, workers, agents and events."""

import re
from collections.abc import Callable
from typing import Any

from taskqueue.client.context import Context, remaining
from taskqueue.errors import InvalidInput
from taskqueue.model import values
from taskqueue.model.replies import AgentSummary, Event, SessionStatus, WorkerStatus
from taskqueue.model.status import STATUS_OF_SHELF, TaskStatus, timestamp
from taskqueue.store import fleet, sessions, tasks

_STATUSES = values.list_of(values.one_of(*STATUS_OF_SHELF.values()))


async def list_tasks(
    context: Context,
    *,
    status: object = None,
    session: str | None,
    parent: str | None = None,
    before: str | None = None,
    limit: int | None,
    keep: Callable[[TaskStatus], bool] | None = None,
) -> list[TaskStatus]:
    """Newest first. `keep` filters what no index covers."""
    wanted = values.checked("The status", _STATUSES, status) if status else STATUS_OF_SHELF.values()
    shelves = [shelf for shelf, name in STATUS_OF_SHELF.items() if name in wanted]
    found: list[TaskStatus] = []
    if context.nothing_here:
        return found
    cursor = (await context.view(before)).record["seq"] if before else None
    while limit is None or len(found) < limit:
        size = tasks.BATCH if limit is None or keep else min(limit - len(found), tasks.BATCH)
        views, cursor = await tasks.page(
            context.store,
            shelves,
            session=session,
            parent=parent,
            before=cursor,
            limit=size,
            tail=context.tail,
        )
        found += [each for each in map(context.status, views) if each["status"] in wanted and (not keep or keep(each))]
        if cursor is None:
            break
    return found[:limit]


async def session_statuses(context: Context, session: str | None, limit: int = 1) -> list[SessionStatus]:
    if context.nothing_here:
        facts = [{"session": session, "outstanding": 0, "services": 0, "unread": 0}] if session else []
    else:
        facts = await sessions.facts(context.store, session, limit)
    return [
        SessionStatus(
            session_id=each["session"],
            activity=_activity(each, context.settings.session_idle_seconds),
            turn_open=each.get("turn") == "open",
            outstanding=each["outstanding"],
            services=each["services"],
            unread=each["unread"],
            ended=each.get("ended"),
            last_seen_at=timestamp(seen) if isinstance(seen := each.get("seen"), int | float) else None,
        )
        for each in facts
    ]


def _activity(facts: dict[str, Any], idle_seconds: float) -> str:
    silent = "seen" not in facts or facts["now"] - facts["seen"] >= idle_seconds * 1000
    if silent and not facts["outstanding"]:
        return "idle"
    if facts.get("turn") == "question":
        return "waiting_for_user"
    return "working" if facts.get("turn") == "open" or facts["outstanding"] or facts["unread"] else "done"


async def worker_statuses(context: Context, drain: str | None = None) -> list[WorkerStatus]:
    copied = ("name", "host", "pid", "version", "format", "concurrency", "running", "draining")
    found = [
        WorkerStatus(
            {name: worker[name] for name in copied},
            queues=list(worker["queues"]),
            agents=sorted(worker["agents"]),
            slots_in_use=max(worker["running"] - worker["parked"], 0),
            last_heartbeat=timestamp(worker["seen"]),
            heartbeat_age_seconds=max(worker["now"] - worker["seen"], 0) / 1000,
        )
        for worker in ([] if context.nothing_here else await fleet.workers(context.store, drain))
    ]
    return sorted(found, key=lambda worker: worker.name)


async def drain(context: Context, name: str, deadline: float | None) -> bool:
    workers = await worker_statuses(context, drain=name)
    draining = {(worker.host, worker.pid) for worker in workers if worker.name == name}
    if not draining:
        names = ", ".join(worker.name for worker in workers) or "none"
        raise InvalidInput(f"No live worker is named {name!r}. Live workers: {names}.")
    with context.store.listening([fleet.WORKERS_CHANNEL]) as subscription:
        while draining and remaining(deadline) != 0:
            await subscription.next(remaining(deadline))
            workers = await context.store.outlasting(lambda: worker_statuses(context), deadline)
            draining &= {(worker.host, worker.pid) for worker in workers}
    return not draining


async def agent_summaries(context: Context) -> list[AgentSummary]:
    defined = {} if context.nothing_here else await fleet.agents(context.store)
    if context.local:
        # The next launch starts a worker with these.
        defined |= {name: str(agent.get("description", "")) for name, agent in context.settings.agents.items()}
    workers = await worker_statuses(context) if defined else []
    return [
        AgentSummary(name=name, description=text, workers=[each.name for each in workers if name in each.agents])
        for name, text in defined.items()
    ]


async def events(
    context: Context, cursor: str | None, session: str | None, limit: int, deadline: float | None
) -> list[Event]:
    position = cursor or "0"
    if not isinstance(position, str) or not re.fullmatch(r"\d{1,15}(-\d{1,15})?", position):
        raise InvalidInput(f"The cursor must be the `cursor` of an earlier event, not {cursor!r}.")
    store = context.store
    with store.listening([fleet.EVENTS_CHANNEL]) as subscription:
        while True:
            if context.nothing_here:
                batch = []
            else:
                batch = await store.outlasting(lambda: fleet.events_after(store, position, 1000), deadline)  # noqa: B023
            if found := [event for event in batch if session in (None, event.session_id)]:
                return found[:limit]
            if batch:
                position = batch[-1].cursor
            elif remaining(deadline) == 0:
                return []
            else:
                await subscription.next(remaining(deadline))
