"""What can happen to the machine under a worker, done to the processes that a test started."""

import contextlib
import time

import psutil

LEASE = 4
"""Short enough to wait out, and long enough that a starved worker still renews it."""
LOST = ("error", "worker_lost")
# The first attempt stays. A later one notes whether the first is still alive.
ATTEMPTS = """
if [ -e first ]; then grep -qs '^State:.[^Z]' /proc/$(cat first)/status && echo overlap || echo alone; exit; fi
echo $$ > first; sleep 300; touch carried-on
"""


def freeze(worker):
    """Stops the worker, its guardian and its tasks, parents first. Gives them, for `thaw`."""
    frozen, waiting = [], [psutil.Process(worker.pid)]
    while waiting:
        process = waiting.pop(0)
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
            frozen.append(process)
            waiting += process.children()
    return frozen


def thaw(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def vanish(worker):
    """Pulls the plug: nothing of the worker gets to report."""
    for process in freeze(worker)[::-1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    worker.wait()


def outlast(leases=1):
    """The length of the fault itself, not a guess at when something will have happened."""
    time.sleep(leases * LEASE + 1)


def held_until(path):
    """A shell command that returns once the test makes this file."""
    return f"until [ -e {path} ]; do sleep 0.05; done"


def lines_in(path):
    return path.read_text().splitlines() if path.exists() else []


def ending(status):
    return status["status"], status["reason"]
