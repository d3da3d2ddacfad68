"""The same work for every contender, in interleaved rounds."""

import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.rig import own_processes, peak_rss_mib, pss_mib, redis_server, seconds
from tests.harness.waiting import until

LOG_BYTES = 200_000_000
Table = dict[str, dict[str, float]]
THROUGHPUT, ROUND_TRIP = "tasks/s", "launch to result, ms"
LOG_SECONDS, LOG_GROWTH, MEMORY = "200 MB of log, s", "growth, MiB", "200 running, MiB"


def throughput(contender: Contender) -> float:
    began = time.perf_counter()
    for task in [contender.launch(["true"]) for _ in range(1000)]:
        contender.wait(task)
    return 1000 / (time.perf_counter() - began)


def round_trip_ms(contender: Contender) -> float:
    times: list[float] = []
    while len(times) < 300 and sum(times) < 5:
        times.append(seconds(lambda: contender.result(contender.launch(["true"]))))
    return 1000 * statistics.median(times)


def write_log(path: Path) -> None:
    with path.open("w") as file:
        number = 0
        while file.tell() < LOG_BYTES:
            lines = range(number, number := number + 10_000)
            file.writelines(
                f"2026-01-01 12:00:00 INFO worker.{n % 17} handled request {n} in {n % 997} ms\n" for n in lines
            )
        file.truncate(LOG_BYTES)


def pipe_to_xadd_seconds(log: Path) -> float:
    with redis_server() as server:
        import redis

        client = redis.Redis.from_url(server.url)
        began = time.perf_counter()
        with subprocess.Popen(["cat", log], stdout=subprocess.PIPE) as cat:
            assert cat.stdout
            while chunk := cat.stdout.read(65536):
                client.xadd("output", {"d": chunk}, maxlen=256)
        return time.perf_counter() - began


def memory_mib(contender: Contender) -> float:
    assert contender.pid
    for _ in range(200):
        contender.launch(["sleep", "600"])
    root = psutil.Process(contender.pid)
    until(lambda: sum(each.name() == "sleep" for each in root.children(recursive=True)) == 200, timeout=180)
    return pss_mib(own_processes(contender.pid))


def measure(rounds: int, names: list[str]) -> Table:
    chosen = {name: start for name, start in contenders.installed().items() if not names or name in names}
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder) / "log")
        for _ in range(rounds):
            for name, start in chosen.items():
                with start(8) as contender:
                    for task in [contender.launch(["true"]) for _ in range(16)]:
                        contender.wait(task)
                    samples[name][ROUND_TRIP].append(round_trip_ms(contender))
                    samples[name][THROUGHPUT].append(throughput(contender))
                    # RQ's work is done in a process that is gone by the time its memory could be read.
                    watched = own_processes(contender.pid) if contender.pid and name != "RQ" else []
                    before, began = peak_rss_mib(watched), time.perf_counter()
                    contender.wait(contender.launch(["cat", str(log)]))
                    samples[name][LOG_SECONDS].append(time.perf_counter() - began)
                    if watched:
                        samples[name][LOG_GROWTH].append(peak_rss_mib(watched) - before)
            samples["pipe to XADD"][LOG_SECONDS].append(pipe_to_xadd_seconds(log))
    for name, start in chosen.items():
        if name not in ("task-spooler", "subprocess.run"):
            with start(200) as contender:
                samples[name][MEMORY].append(memory_mib(contender))
    return {name: {what: statistics.median(found) for what, found in row.items()} for name, row in samples.items()}
