import time

import psutil

PATIENCE = 30


def until(condition, what="a condition", timeout=PATIENCE):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.01)
    return value


def until_status(task, **expected):
    """The task's first status that has these values."""
    deadline = time.monotonic() + PATIENCE
    while True:
        status = task.status()
        if all(status[name] == value for name, value in expected.items()):
            return status
        assert time.monotonic() < deadline, f"Gave up waiting for {expected} in {status}"
        time.sleep(0.01)


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip(), f"a pid in {path.name}"))


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
