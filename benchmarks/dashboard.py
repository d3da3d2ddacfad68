"""How quickly `watch` and the page answer with 1,000 running and 100,000 finished tasks."""

import asyncio
import functools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from taskqueue import AsyncClient
from tests.dashboard.served import Flower
from tests.harness.fleet import Fleet
from tests.harness.server import Server
from tests.harness.waiting import until

FINISHED, RUNNING, SMALL_SESSIONS = 100_000, 1000, 250
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# A line every five seconds, with no process for each pause.
TICKING = 'mkfifo $$; exec 3<>$$; rm $$; for ((i=1;;i++)); do echo "[$i/500] Building"; read -t 5 -u 3; done'
LONG_TASKS = """window.blocked = [0];
new PerformanceObserver(list => blocked.push(...list.getEntries().map(each => each.duration)))
  .observe({type: "longtask"})"""


async def fill(fleet):
    async with AsyncClient(**fleet.settings, session="big") as tq:
        for _ in range(FINISHED // 500):
            await asyncio.gather(*(tq.shell("true") for _ in range(500)))
        await tq.cancel_all()
        for number in range(RUNNING // 2):
            await tq.shell(TICKING, description=f"build {number}")
    for number in range(RUNNING // 2):
        with fleet.client(session=f"small-{number % SMALL_SESSIONS}") as small:
            small.shell(TICKING, description=f"build {number}")
    fleet.client(session="big").start_turn()


def milliseconds(action, times=1):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        taken.append(time.perf_counter() - began)
    return 1000 * statistics.median(taken)


def measure_page(flower):
    with sync_playwright() as playwright:
        flags = [*FLAGS.split(), "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        user, password = flower.login.split(":")
        page = browser.new_page(http_credentials={"username": user, "password": password})

        def load():
            page.goto(f"{flower.url}/background")
            page.locator("taskqueue-strip[session=big] .chip").first.wait_for()

        def click(target, then):
            return milliseconds(lambda: (page.locator(target).first.click(), page.locator(then).first.wait_for()))

        figures = {
            "page, until its strips are filled, ms": milliseconds(load, 3),
            "first page of finished tasks, ms": click(".session summary", "taskqueue-finished .row"),
            "popover of a session with 500 tasks, ms": click("taskqueue-strip[session=big] .summary", ".popover .row"),
        }
        server = psutil.Process(flower.process.pid)
        server.cpu_percent()
        page.evaluate(LONG_TASKS)
        page.wait_for_timeout(10_000)
        figures["Flower feeding that popover, % of a core"] = server.cpu_percent()
        figures["longest freeze over 50 ms in 10 s, ms"] = page.evaluate("Math.max(...blocked)")
        figures["task view, ms"] = click(".popover .open", ".fields dd")
        browser.close()
    return figures


def measure_fleet(fleet, flower):
    asyncio.run(fill(fleet))
    figures = {"/metrics right after the launches, ms": milliseconds(flower.metrics)}
    fleet.worker(concurrency=RUNNING)
    with fleet.client() as tq:
        until(lambda: tq.workers()[0].running == RUNNING, "all tasks to start", timeout=120)
    for words in ("workers", "watch --all-sessions", "watch --line --session big", "watch --all-sessions --limit 1000"):
        figures[f"taskqueue {words}, ms"] = milliseconds(functools.partial(fleet.cli, *words.split(), check=0), 5)
    figures |= measure_page(flower) if shutil.which("chromium") else {}
    return figures | {
        "Flower's memory, MiB": psutil.Process(flower.process.pid).memory_info().rss / 2**20,
        "load average": psutil.getloadavg()[0],
    }


def measure():
    server = Server()
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(server, Path(folder))
        try:
            with Flower(fleet.environment(), Path(folder, "flower.log")) as flower:
                return measure_fleet(fleet, flower)
        finally:
            for worker in fleet.workers:
                worker.stop()
            server.close()
