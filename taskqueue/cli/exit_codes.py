"""The command's exit codes."""

from collections.abc import Iterable

from taskqueue.model.status import TaskStatus

FAILED = 1
STILL_GOING = 75
TIMED_OUT = 124
OWN_FAILURE = 125
CANCELLED = 130


def of_task(status: TaskStatus) -> int:
    match status["status"]:
        case "completed":
            return 0
        case "timed_out":
            return TIMED_OUT
        case "cancelled":
            return CANCELLED
        case "error" if status["reason"] == "signal" and status["signal"]:
            return 128 + status["signal"]
        case "error":
            return (status["reason"] == "exit" and status["exit_code"]) or FAILED
    return STILL_GOING


def of_first_failure(statuses: Iterable[TaskStatus]) -> int:
    return next(filter(None, map(of_task, statuses)), 0)
