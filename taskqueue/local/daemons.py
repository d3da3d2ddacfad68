"""The processes of a local instance, each known by a file in `run/`."""

import contextlib
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from taskqueue.local.layout import Layout

_LONGEST_LOG = 20 * 1024 * 1024


class Daemon(NamedTuple):
    process: psutil.Process
    facts: dict[str, Any]
    file: Path

    @property
    def alive(self) -> bool:
        try:
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def signal(self, number: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.send_signal(number)

    def note(self, **facts: object) -> None:
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps(self.facts | facts))
        draft.replace(self.file)


def _birth(process: psutil.Process) -> str:
    """Tells a process from a later one with its pid. On Linux it does not move when the clock is set."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path(f'/proc/{process.pid}/stat').read_bytes().rpartition(b')')[2].split()[19].decode()}"
    except OSError:
        return str(process.create_time())


def running(layout: Layout, role: str) -> list[Daemon]:
    """Files that name no live process of ours are deleted."""
    found = []
    for file in sorted(layout.processes.glob(f"{role}-*.pid")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, psutil.Error):
            facts = json.loads(file.read_text())
            daemon = Daemon(psutil.Process(facts["pid"]), facts, file)
            if daemon.alive and _birth(daemon.process) == facts["birth"]:
                found.append(daemon)
                continue
        file.unlink(missing_ok=True)
    return found


def runs_a_worker(pid: int) -> bool:
    try:
        return "worker" in psutil.Process(pid).cmdline()
    except psutil.Error:
        return False


def log_of(layout: Layout, role: str) -> Path:
    return layout.home / f"{role}.log"


def spawn(layout: Layout, role: str, command: Sequence[str], environment: Mapping[str, str], **facts: object) -> Daemon:
    log = log_of(layout, role)
    if log.exists() and log.stat().st_size > _LONGEST_LOG:
        log.replace(log.with_suffix(".log.1"))
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            cwd=layout.home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    process = psutil.Process(child.pid)
    facts |= {"pid": child.pid, "birth": _birth(process)}
    daemon = Daemon(process, facts, layout.processes / f"{role}-{child.pid}.pid")
    daemon.note()
    # Reaps it, should it end before this process does.
    threading.Thread(target=child.wait, name=f"taskqueue-{role}", daemon=True).start()
    return daemon


def last_words(layout: Layout, role: str) -> str:
    with log_of(layout, role).open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
        return " ".join(log.read().decode(errors="replace").strip().splitlines()[-1:])


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
