"""What a model may touch: its own tasks and their descendants, and the folder that the tools were given."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from taskqueue.client.async_client import AsyncClient
from taskqueue.client.async_handle import AsyncTaskHandle
from taskqueue.client.context import Context
from taskqueue.errors import InvalidInput, TaskNotFound
from taskqueue.model.status import TaskStatus
from taskqueue.model.view import TaskView
from taskqueue.text.plain import one_line

OnProgress = Callable[[list[TaskStatus]], Awaitable[object]]


@dataclass(frozen=True)
class Reach:
    """One tool call's surroundings."""

    client: AsyncClient
    root: Path | None
    call_key: str | None = None
    on_progress: OnProgress | None = None

    @property
    def context(self) -> Context:
        return self.client._context

    async def view(self, task_id: str) -> TaskView:
        """Another's task looks exactly like one that does not exist."""
        task_id = one_line(task_id, 100)
        try:
            if not self.context.nothing_here and await self._owns(view := await self.context.view(task_id)):
                return view
        except TaskNotFound:
            pass
        raise TaskNotFound(f"Task {task_id!r} was not found among your tasks. Use an id from a launch or list_tasks.")

    async def handle(self, task_id: str) -> AsyncTaskHandle:
        return AsyncTaskHandle(self.context, await self.view(task_id))

    def path(self, name: str, written: str) -> Path:
        """Without a root, the folder is the parent task's, or else the current one."""
        parent = self.context.parent
        try:
            root = os.path.realpath(self.root or (parent and parent.folder) or os.getcwd())
            found = Path(os.path.realpath(os.path.join(root, written)))
        except (OSError, ValueError) as error:
            raise InvalidInput(f"The argument {name!r} is not a usable path: {error}.") from None
        if not found.is_relative_to(root) or written.startswith("~"):
            raise InvalidInput(f"The argument {name!r} leads outside {root}. Give a path inside that folder.")
        return found

    async def _owns(self, view: TaskView) -> bool:
        context = self.context
        if not context.parent:
            return bool(view.record["session"] == context.session)
        while (above := view.record.get("parent")) and above != context.parent.task_id:
            view = await context.view(above)
        return bool(above)
