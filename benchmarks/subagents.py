"""200 model subagents that stream at once on one worker, and how soon a model call stops."""

import functools
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.rig import own_processes, pss_mib, redis_server, seconds
from taskqueue import TaskHandle
from tests.harness.fleet import Fleet
from tests.harness.model_server import ModelServer, Request
from tests.harness.waiting import until

AGENTS = 200
CHUNKS_PER_SECOND = 5
SAMPLES = 10


def measure() -> dict[str, float]:
    """Memory is the PSS of the worker and its guardian, at its highest over ten seconds of streaming."""
    enough = threading.Event()

    def stream(request: Request) -> Iterator[str]:
        while not enough.wait(1 / CHUNKS_PER_SECOND) and len(request.said) == 1:
            yield "some more words "
        yield "The end."

    with redis_server() as server, ModelServer(stream) as model, tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(server, Path(folder))
        worker = fleet.worker(toml=model.agent("writer", tools=["files"]), concurrency=AGENTS)
        try:
            with fleet.client(max_concurrent_subagents=None) as tq:

                def start(prompt: str) -> TaskHandle:
                    task = tq.subagent("writer", prompt)
                    task.wait_for("words", 300)
                    return task

                def stop_ms(stop: Callable[[TaskHandle], object], prompt: str) -> float:
                    task = start(prompt)
                    return 1000 * seconds(functools.partial(stop, task))

                def cancel(task: TaskHandle) -> None:
                    task.cancel()
                    task.wait(60)

                def interrupt(task: TaskHandle) -> None:
                    task.steer("Stop.", mode="interrupt", wait=60)

                figures = {
                    "cancel_ms_slowest": max(stop_ms(cancel, "Cancel") for _ in range(SAMPLES)),
                    "interrupt_ms_slowest": max(stop_ms(interrupt, "Interrupt") for _ in range(SAMPLES)),
                    "idle_pss_mib": pss_mib(own_processes(worker.pid)),
                }
                tasks = [tq.subagent("writer", f"Write {number}") for number in range(AGENTS)]
                until(lambda: all(task.status()["output_bytes"] for task in tasks), "all to stream", timeout=300)
                readings = []
                for _ in range(SAMPLES):
                    time.sleep(1)
                    readings.append(pss_mib(own_processes(worker.pid)))
                assert len(tq.list("running", limit=None)) == AGENTS
                figures["cancel_ms_among_200"] = 1000 * seconds(functools.partial(cancel, tasks.pop()))
                enough.set()
                assert all(task.result(300).endswith("The end.") for task in tasks)
                return figures | {"streaming_200_pss_mib": max(readings)}
        finally:
            enough.set()
            worker.stop()
