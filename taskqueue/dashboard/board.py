"""What `watch` and the waiting strip show: unfinished tasks as a tree, and those that have just ended."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taskqueue.client.context import Context
from taskqueue.client.overview import list_tasks
from taskqueue.model.status import FINAL_STATUSES, STATUS_OF_SHELF, TaskStatus
from taskqueue.store import fleet, tasks

MOST_ROWS = 1000
_MOST_ENDED = 20


class Row(NamedTuple):
    status: TaskStatus
    depth: int = 0


class Snapshot(NamedTuple):
    counts: dict[str, int]
    """By status, including the tasks that have no row."""
    rows: list[Row]
    ended: list[TaskStatus]
    """Latest ending first."""

    @property
    def unfinished(self) -> int:
        return sum(count for status, count in self.counts.items() if status not in FINAL_STATUSES)


class Board:
    """The tasks of one session, of all (`session` None), or the given ones with their unfinished descendants."""

    def __init__(self, context: Context, session: str | None = None, ids: Sequence[str] = ()) -> None:
        self._context = context
        self._session = session
        self._ids = list(ids)[:MOST_ROWS]
        self._listed: set[str] = set()
        self._ended: dict[str, TaskStatus] = {}

    async def read(self, limit: int, *, history: int = 0) -> Snapshot:
        """`history` adds that many of the newest finished tasks to those that this board saw end."""
        context, none = self._context, dict.fromkeys(map(str, STATUS_OF_SHELF.values()), 0)
        if context.nothing_here:
            return Snapshot(none, [], [])
        counts, views = await fleet.board(
            context.store,
            session=self._session,
            ids=self._ids or None,
            limit=min(max(limit, 1), MOST_ROWS),
            tail=context.tail,
        )
        statuses = [context.status(view) for view in views]
        if self._ids:
            return Snapshot(none | Counter(each["status"] for each in statuses), list(_tree(statuses)), [])
        await self._note_endings({view.task_id for view in views}, history)
        return Snapshot(counts, list(_tree(statuses)), list(self._ended.values()))

    async def _note_endings(self, listed: set[str], history: int) -> None:
        context = self._context
        gone = await tasks.read(context.store, list(self._listed - listed), tail=context.tail, skip_missing=True)
        found = [context.status(view) for view in gone if view.final]
        if history:
            found += await list_tasks(context, status=list(FINAL_STATUSES), session=self._session, limit=history)
        # A task that ended between the two reads keeps its row until the next.
        known = self._ended | {each["task_id"]: each for each in found if each["task_id"] not in listed}
        latest = sorted(known.values(), key=lambda each: each["completed_at"] or "", reverse=True)
        self._listed, self._ended = listed, {each["task_id"]: each for each in latest[:_MOST_ENDED]}


def _tree(statuses: list[TaskStatus]) -> Iterator[Row]:
    listed = {each["task_id"] for each in statuses}
    children: dict[str | None, list[TaskStatus]] = defaultdict(list)
    for each in statuses:
        children[each["parent_id"] if each["parent_id"] in listed else None].append(each)

    def below(parent: str | None, depth: int) -> Iterator[Row]:
        for each in children[parent]:
            yield Row(each, depth)
            yield from below(each["task_id"], depth + 1)

    return below(None, 0)
