"""The verdict. Each check gives what it found wrong, from the ledger, the process table and the statuses."""

import contextlib
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from taskqueue.model.status import FINAL_STATUSES, log_name
from tests.chaos.witnesses import Ledger, task_id_of
from tests.chaos.workload import CHILD_LINES, expected_output
from tests.harness.waiting import until

# The endings that come from outside, and so may befall any task, begun or not.
IMPOSED = {"cancelled", "dependency_failed", "worker_lost", "timeout"}
FAILS_BY_ITSELF = {"failing", "flaky"}


def task_processes():
    return [process for process in psutil.Process().children(recursive=True) if task_id_of(process.pid)]


class Checks:
    def __init__(self, fleet, jobs, ids, witnesses):
        self._fleet, self._ids, self._seen = fleet, ids, witnesses
        self._jobs = {job.name: job for job in jobs}
        self._tq = fleet.client(url=fleet.server.url)
        self._ledger = Ledger(fleet.folder / "ledger").catch_up()
        self.statuses = {status["task_id"]: status for status in self._tq.list(all_sessions=True, limit=None)}
        self._final = [status for status in self.statuses.values() if status["status"] in FINAL_STATUSES]

    def findings(self):
        checks = {
            "lost": self._lost,
            "run twice without retries": self._run_twice,
            "overlapping attempts": lambda: self._ledger["overlap"],
            "final states changed": self._changed,
            "false statuses": self._false_statuses,
            "missing notices": self._missing_notices,
            "gaps or repeats in output": self._bad_output,
            "steering messages repeated or unsettled": self._bad_steering,
            "orphans": self._orphans,
            "leaked keys or places": self._held_places,
        }
        return {title: list(check()) for title, check in checks.items()}

    def _lost(self):
        ran = {task_id for runs in self._ledger["start"].values() for task_id, _ in runs}
        for task_id in {*self._ids.values(), *ran, *self.statuses}:
            status = self.statuses.get(task_id)
            if not status:
                yield f"{task_id} has no record"
            elif status["status"] not in FINAL_STATUSES:
                yield f"{_named(status)} waits on {status['waiting_on']}"
            elif task_id not in ran and status["reason"] not in IMPOSED:
                yield f"{_named(status)} never ran"

    def _run_twice(self):
        for name, runs in self._ledger["start"].items():
            retries = self._jobs[name].options.get("retries", 0) if name in self._jobs else 0
            attempts = self.statuses.get(runs[0][0], {}).get("attempt", 1)
            if len(runs) > min(attempts, retries + 1):
                yield f"{name} ran {len(runs)} times"

    def _changed(self):
        noticed = set().union(*self._seen.notices.values())
        now = {(task_id, status["status"]) for task_id, status in self.statuses.items()}
        changed = self._seen.changed_after_ending | {task_id for task_id, _ in noticed - now}
        for task_id, status in self.statuses.items():
            first = self._seen.first_ending.get(task_id)
            if task_id in changed or first not in (None, (status["status"], status["reason"])):
                yield f"{_named(status)} was first {first}"

    def _false_statuses(self):
        for status in self._final:
            name, parent = status["description"], self.statuses.get(status["parent_id"])
            job = self._jobs.get(name)
            if status["status"] == "completed" and name not in self._ledger["end"]:
                yield f"{_named(status)} did not reach its end"
            failed = status["status"] == "error" and status["reason"] not in IMPOSED
            if failed and not (job and job.kind in FAILS_BY_ITSELF and status["exit_code"] == 3):
                yield f"{_named(status)} failed for no cause: {status['error']}"
            if status["task_id"] in self._seen.alive_when_cancelled:
                yield f"{_named(status)} while a process of it lived"
            if parent and (parent["completed_at"] or "never") < status["completed_at"]:
                yield f"{_named(parent)} ended before its child"
            if job and job.after and name in self._ledger["start"] and job.after not in self._ledger["end"]:
                yield f"{_named(status)} ran though its dependency did not complete"

    def _missing_notices(self):
        told = {session: {task_id for task_id, _ in notices} for session, notices in self._seen.notices.items()}
        for status in self._final:
            if not status["parent_id"] and status["task_id"] not in told.get(status["session_id"], ()):
                yield _named(status)

    def _bad_output(self):
        for status in self._final:
            name, task = status["description"], self._tq.get(status["task_id"])
            whole = expected_output(name, self._jobs[name].lines if name in self._jobs else CHILD_LINES)
            for attempt in range(1, status["attempt"] + 1):
                stored = task.output(limit=2 * len(whole), attempt=attempt).text
                # An agent whose cancel refused it a launch goes on to print that error.
                if not whole.startswith(stored.partition("\nTraceback")[0]):
                    yield f"{_named(status)}: attempt {attempt} has other output than it printed"
            if status["reason"] == "exit" and stored != whole:
                yield f"{_named(status)} has {len(stored)} of {len(whole)} bytes"
            if self._seen.followed.get(task.task_id, stored) != stored:
                yield f"{_named(status)}: its follower read something else"
            # A cancel may also end the wait for a retry, after an attempt that was lost.
            if status["log_path"] and status["reason"] != "worker_lost" and (status["signal"] or status["exit_code"]):
                log = Path(status["log_path"]).with_name(log_name(task.task_id, status["attempt"]))
                if log.read_text() != stored:
                    yield f"{_named(status)}: its log file holds something else"

    def _bad_steering(self):
        heard = defaultdict(Counter)
        for name, lines in self._ledger["heard"].items():
            heard[name].update(message for _, message in lines)
        for task_id, message_id, message in self._seen.receipts:
            status, state = self.statuses[task_id], self._tq.get(task_id).receipt(message_id).state
            times = heard[status["description"]][message]
            settled = status["reason"] != "worker_lost" and status["attempt"] == 1 and status["status"] != "cancelled"
            if state == "queued" or times > status["attempt"] or (settled and times and state != "delivered"):
                yield f"{_named(status)} heard {message} {times} times, and its receipt is {state}"

    def _orphans(self):
        # A worker that was declared lost kills its tasks only once it hears of that.
        with contextlib.suppress(AssertionError):
            until(lambda: not task_processes(), timeout=10)
        for process in task_processes():
            yield f"process {process.pid} of {task_id_of(process.pid)}"

    def _held_places(self):
        for kind in ("places", "line", "running", "live", "queue:*:ready"):
            pattern = self._fleet.key(kind if ":" in kind else f"{kind}:*")
            yield from (key.decode() for key in self._fleet.server.redis.keys(pattern))


def _named(status):
    return f"{status['description']} ({status['task_id']}, {status['status']}, {status['reason']})"
