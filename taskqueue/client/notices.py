"""What a notice says about a task."""

import json
from typing import Any, Literal

from taskqueue.client.context import Context
from taskqueue.client.gate import gate_for
from taskqueue.model.replies import Reply
from taskqueue.model.status import Status
from taskqueue.model.view import TaskView
from taskqueue.store import tasks
from taskqueue.text.plain import valid_text
from taskqueue.text.terminal import clean, whole_start

INLINE_CHARS = 2000
TAIL_BYTES = 4096
"""How much output a view needs in order to become a notice."""
_FROM_STATUS = (
    "task_id",
    "status",
    "description",
    "agent_name",
    "duration",
    "exit_code",
    "signal",
    "reason",
    "error",
    "cancelled_by",
    "cancel_message",
    "quiet_seconds",
    "waiting_on",
    "output_bytes",
    "artifacts",
    "plan_item",
)


class Notice(Reply):
    notice_id: str
    event: Literal["ended", "quiet", "input"]
    task_id: str
    status: Status
    description: str
    agent_name: str
    duration: str | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    error: str | None
    cancelled_by: str | None
    cancel_message: str | None
    quiet_seconds: float | None
    waiting_on: str | None
    output_bytes: int
    artifacts: dict[str, Any] | None
    plan_item: str | None
    gate: str | None
    result: Any
    """A completed task's whole result, if it is small."""
    result_start: str | None
    """The start of a subagent's answer that is not."""
    tail: str
    outstanding: int


async def notice_of(context: Context, view: TaskView, outstanding: int, notice_id: str | None = None) -> Notice:
    status: dict[str, Any] = dict(context.status(view))
    whole = len(view.tail) == view.size
    output = clean(view.tail if whole else view.tail[whole_start(view.tail) :])
    result, start = None, None
    if status["status"] == "completed":
        if (stored := await stored_answer(context, view)) is not None:
            answer = json.loads(stored)
            text = as_text(answer)
            if len(text) > INLINE_CHARS:
                start = text[:INLINE_CHARS]
            else:
                result = text if isinstance(answer, str) else answer
        elif whole and len(output) <= INLINE_CHARS:
            result = output
    return Notice(
        {name: status[name] for name in _FROM_STATUS},
        notice_id=notice_id or view.task_id,
        event=notice_id.split(":")[1] if notice_id and ":" in notice_id else "ended",
        gate=await gate_for(context, view),
        result=result,
        result_start=start,
        tail=output[-INLINE_CHARS:],
        outstanding=outstanding,
    )


async def stored_answer(context: Context, view: TaskView) -> bytes | None:
    """A completed subagent's answer as JSON. Other tasks have only their output."""
    if view.record["kind"] != "subagent" or view.record["state"] != "SUCCESS":
        return None
    return (await tasks.read_data(context.store, view.task_id, "result"))[0]


def as_text(result: object) -> str:
    return valid_text(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))


def urgency(notice: Notice) -> int:
    """Failures first, then tasks that need attention, then the rest."""
    if notice.status in ("error", "timed_out"):
        return 0
    return 1 if notice.event != "ended" else 2 if notice.status == "cancelled" else 3
