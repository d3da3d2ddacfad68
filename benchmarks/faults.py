"""How soon a fault shows in a task's status, and how soon work goes on after it."""

import signal
import tempfile
import time
from pathlib import Path

from benchmarks.rig import redis_server, seconds
from taskqueue import TaskHandle
from tests.faults.machine import vanish
from tests.harness.fleet import Fleet, Worker
from tests.harness.waiting import until_status

LEASE = 10
RUNNING = 20


def measure() -> dict[str, float]:
    with redis_server() as server, tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(server, Path(folder))
        try:
            return {
                f"killed worker to {RUNNING} worker_lost, worst of 3 (s)": max(_killed(fleet) for _ in range(3)),
                f"vanished machine to worker_lost, lease {LEASE} s (s)": _vanished(fleet),
                "Redis back to the next result (s)": _redis_back(fleet),
            }
        finally:
            for worker in fleet.workers:
                worker.stop()


def _busy_worker(fleet: Fleet) -> tuple[Worker, list[TaskHandle]]:
    worker = fleet.worker(lease_seconds=LEASE)
    tasks = [fleet.client().shell("echo begun; sleep 300") for _ in range(RUNNING)]
    for task in tasks:
        until_status(task, last_line="begun")
    return worker, tasks


def _seconds_until_lost(fleet: Fleet, tasks: list[TaskHandle], since: float) -> float:
    done = fleet.client().wait(tasks, timeout=3 * LEASE).done
    assert [status["reason"] for status in done] == ["worker_lost"] * RUNNING
    return time.perf_counter() - since


def _killed(fleet: Fleet) -> float:
    worker, tasks = _busy_worker(fleet)
    began = time.perf_counter()
    worker.kill()
    return _seconds_until_lost(fleet, tasks, began)


def _vanished(fleet: Fleet) -> float:
    """With no other worker alive, so that only the waiting client can settle the lease."""
    worker, tasks = _busy_worker(fleet)
    began = time.perf_counter()
    vanish(worker)
    return _seconds_until_lost(fleet, tasks, began)


def _redis_back(fleet: Fleet) -> float:
    _busy_worker(fleet)
    fleet.server.stop(signal.SIGKILL)
    time.sleep(3)  # Long enough for every back-off to reach its limit.
    fleet.server.start()
    return seconds(lambda: fleet.client().shell("true").result(30))
