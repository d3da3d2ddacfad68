"""One worker with 1,000 running tasks: its idle cost, a cancel among them, and 1,000 waiters."""

import asyncio
import statistics
import time

from benchmarks.rig import own_processes, pss_mib, running_fleet, seconds
from taskqueue import AsyncClient
from tests.harness.fleet import Fleet
from tests.harness.waiting import until

_TASKS = 1000


def _connections(fleet: Fleet) -> int:
    return len(fleet.server.redis.client_list()) - 1


async def _waiters(fleet: Fleet, ids: list[str]) -> dict[str, float]:
    before = _connections(fleet)
    async with AsyncClient(**fleet.settings) as tq:
        waits = [asyncio.create_task((await tq.get(task_id)).wait(120)) for task_id in ids]
        while len(fleet.server.redis.pubsub_channels(fleet.key("task:*"))) < len(ids):
            await asyncio.sleep(0.05)
        connections = _connections(fleet) - before
        await tq.cancel_all()
        woken = sum(status["status"] == "cancelled" for status in await asyncio.gather(*waits))
    return {"connections of 1,000 waiters": connections, "waiters woken": woken}


def measure() -> dict[str, float]:
    with running_fleet(_TASKS + 1) as fleet:
        with fleet.client() as tq:
            ids = [tq.shell(["sleep", "900"]).task_id for _ in range(_TASKS)]
            until(lambda: tq.get(ids[-1]).status()["pid"], timeout=120)
            cancels = []
            for _ in range(30):
                task = tq.shell("sleep 900 & (setsid sleep 900 &); echo ready; wait")
                task.wait_for("ready")
                cancels.append(seconds(lambda task=task: (task.cancel(), task.wait())))
        processes = own_processes(fleet.workers[0].pid)
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(10)
        figures = {
            "1,000 running, PSS in MiB": pss_mib(processes),
            "idle, % of a core": 10 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before),
            "worker's Redis connections": _connections(fleet),
            "cancel to cancelled, ms": 1000 * statistics.median(cancels),
        }
        return figures | asyncio.run(_waiters(fleet, ids))
