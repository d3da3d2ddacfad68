"""Waiting for tasks to end. Endings wake the waiter; nothing polls."""

from collections.abc import Sequence

from taskqueue.client.context import Context, remaining
from taskqueue.model.view import TaskView
from taskqueue.store import sessions, tasks


async def wait_until_final(
    context: Context, ids: Sequence[str], *, any_one: bool, deadline: float | None, settle: bool
) -> list[TaskView]:
    """The tasks' views, in order, once all or any are final or the deadline has passed.

    With `settle`, the notices of the final ones are settled, but only as the wait returns: a waiter
    that dies earlier has been told nothing.
    """
    store = context.store
    ids = list(dict.fromkeys(ids))
    returns_at_first_ending = any_one or len(ids) == 1
    settler = context.launcher if settle and returns_at_first_ending else None
    views: dict[str, TaskView] = {}
    unfinished = set(ids)

    async def read(stale: Sequence[str]) -> None:
        fresh = await store.outlasting(lambda: tasks.read(store, stale, tail=context.tail, settle=settler), deadline)
        views.update((view.task_id, view) for view in fresh)
        unfinished.difference_update(view.task_id for view in fresh if view.final)

    async def is_over(ended: list[str], unsure: list[str]) -> bool:
        if unsure:
            ended = ended + await store.outlasting(lambda: tasks.not_live(store, unsure), deadline)
        await read(ended)
        return not unfinished or (any_one and len(unfinished) < len(ids))

    if remaining(deadline) != 0 and not await is_over([], ids):
        with store.listening(map(tasks.ending_channel, unfinished)) as subscription:
            while remaining(deadline) != 0:
                wakes = await subscription.next(remaining(deadline))
                woken = {channel.rpartition(":")[2] for channel, _ in wakes} & unfinished
                ended = {channel.rpartition(":")[2] for channel, message in wakes if message == tasks.ENDED} & woken
                if await is_over(list(ended), list(woken - ended)):
                    break
    await read(list(unfinished))
    if settle and not settler:
        final = [task_id for task_id in ids if task_id not in unfinished]
        await store.outlasting(lambda: sessions.acknowledge(store, context.launcher, final), deadline)
    return [views[task_id] for task_id in ids]
