"""The status dict, and the one table that translates Celery states into statuses."""

from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from taskqueue.model.view import TaskView
from taskqueue.text.terminal import last_line, preview, whole_start

Status = Literal["pending", "running", "cancelling", "completed", "error", "timed_out", "cancelled"]

# Keyed by a record's shelf: its Celery state, with RETRY under PENDING, STARTED with a cancel
# requested as STOPPING, and FAILURE by timeout as TIMEOUT.
STATUS_OF_SHELF: dict[str, Status] = {
    "PENDING": "pending",
    "STARTED": "running",
    "STOPPING": "cancelling",
    "SUCCESS": "completed",
    "FAILURE": "error",
    "TIMEOUT": "timed_out",
    "REVOKED": "cancelled",
}
FINAL_STATUSES = frozenset({"completed", "error", "timed_out", "cancelled"})


class Progress(TypedDict):
    fraction: float
    current: float | None
    total: float | None
    source: Literal["hint", "reported", "detected"]
    eta_seconds: float | None


class TaskStatus(TypedDict):
    task_id: str
    status: Status
    description: str
    agent_name: str
    created_at: str
    started_at: str | None
    completed_at: str | None
    duration: str | None
    progress_preview: str | None
    error: str | None
    kind: Literal["shell", "subagent"]
    session_id: str
    parent_id: str | None
    attempt: int
    celery_state: str
    command: str | None
    cwd: str | None
    queue: str
    worker: str | None
    host: str | None
    pid: int | None
    cancelled_by: str | None
    cancel_message: str | None
    steerable: bool
    service: bool
    plan_item: str | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    elapsed_seconds: float | None
    quiet_seconds: float | None
    quiet: bool
    last_line: str | None
    progress: Progress | None
    waiting_on: str | None
    output_bytes: int
    dropped_bytes: int
    log_path: str | None
    leftovers_killed: int | None
    usage: dict[str, int] | None
    artifacts: dict[str, Any] | None


def status_of(view: TaskView, preview_chars: int = 500) -> TaskStatus:
    record, live = view.record, view.live
    status = STATUS_OF_SHELF[record["shelf"]]
    active = record["state"] == "STARTED"
    started, ended = record.get("started"), record.get("ended")
    elapsed = max((ended or view.now) - started, 0) / 1000 if started and status != "pending" else None
    silence = max(view.now - view.heard, 0) / 1000 if active and view.heard else None
    waiting_on = _waiting_on(view)
    stop = record.get("stop", {})
    cancel = stop if stop.get("reason") == "cancelled" else {}
    tail = view.tail[whole_start(view.tail) :] if len(view.tail) < view.size else view.tail
    return {
        "task_id": record["id"],
        "status": status,
        "description": record["description"],
        "agent_name": record.get("agent", "shell"),
        "created_at": timestamp(record["created"]),
        "started_at": timestamp(started) if started else None,
        "completed_at": timestamp(ended) if ended else None,
        "duration": None if elapsed is None else duration(elapsed),
        "progress_preview": preview(tail, preview_chars) if active else None,
        "error": record.get("error"),
        "kind": record["kind"],
        "session_id": record["session"],
        "parent_id": record.get("parent"),
        "attempt": max(record["attempt"], 1),
        "celery_state": record["state"],
        "command": record.get("command"),
        "cwd": live.get("cwd") or record.get("cwd") or record.get("workdir"),
        "queue": record["queue"],
        "worker": record.get("worker") or record.get("pin"),
        "host": record.get("host"),
        "pid": None if status == "pending" else live.get("pid"),
        "cancelled_by": cancel.get("by"),
        "cancel_message": cancel.get("message"),
        "steerable": record.get("steerable", False),
        "service": record.get("service", False),
        "plan_item": record.get("plan_item"),
        "reason": record.get("reason"),
        "exit_code": record.get("exit_code"),
        "signal": record.get("signal"),
        "elapsed_seconds": elapsed,
        "quiet_seconds": silence,
        "quiet": bool(
            silence is not None and waiting_on != "children" and silence >= record.get("quiet_after", float("inf"))
        ),
        "last_line": last_line(tail) if tail else None,
        "progress": None if status == "pending" else live.get("progress"),
        "waiting_on": waiting_on,
        "output_bytes": view.size,
        "dropped_bytes": view.dropped,
        "log_path": f"{record['log_dir']}/{log_name(record['id'], record['attempt'])}" if started else None,
        "leftovers_killed": record.get("leftovers"),
        "usage": live.get("usage"),
        "artifacts": live.get("artifacts"),
    }


def _waiting_on(view: TaskView) -> str | None:
    if view.final:
        return None
    if "ending" in view.record:
        return "children"
    waiting: str | None = view.record.get("waiting") or view.live.get("waiting_on")
    if waiting == "queue":
        return "slot" if view.served else "worker"
    return waiting


def log_name(task_id: str, attempt: int) -> str:
    return f"{task_id}.log" if attempt == 1 else f"{task_id}.{attempt}.log"


def timestamp(milliseconds: float) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m {rest}s"
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"


def ending_sentence(status: TaskStatus) -> str:
    """How a final task ended, for errors and messages."""
    if status["status"] == "cancelled":
        why = f": {status['cancel_message']}" if status["cancel_message"] else "."
        return f"Task {status['task_id']} was cancelled by {status['cancelled_by']}{why}"
    if status["error"]:
        return f"Task {status['task_id']} failed. {status['error']}"
    return f"Task {status['task_id']} completed."
