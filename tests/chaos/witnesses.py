"""The clients that watch and meddle while the faults happen. Each loop runs on a thread of its own."""

import contextlib
import heapq
import queue
import threading
import time
from collections import defaultdict
from pathlib import Path

from taskqueue.errors import Unavailable
from taskqueue.model.status import FINAL_STATUSES


def through_outages(call, *arguments):
    deadline = time.monotonic() + 60
    while True:
        try:
            return call(*arguments)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class Ledger:
    """What the tasks wrote about themselves: `[event][name]` lists the task id and the detail of each line."""

    def __init__(self, path):
        self._path, self._read = path, 0
        self._events = defaultdict(lambda: defaultdict(list))

    def __getitem__(self, event):
        return self._events[event]

    def catch_up(self):
        with self._path.open("rb") as file:
            file.seek(self._read)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._read += len(whole_lines + newline)
        for line in whole_lines.decode().splitlines():
            event, name, task_id, detail = line.split()
            self._events[event][name].append((task_id, detail))
        return self


def task_id_of(pid):
    """The task that a live process belongs to, if any."""
    with contextlib.suppress(OSError):
        for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if variable.startswith(b"TASKQUEUE_TASK_ID="):
                return variable.partition(b"=")[2].decode()
    return None


class Witnesses:
    def __init__(self, fleet):
        self.done = threading.Event()
        self.first_ending = {}
        self.changed_after_ending = set()
        self.alive_when_cancelled = set()
        self.notices = defaultdict(set)
        """By session: task ids with the status that their notice gave."""
        self.receipts = []
        self.followed = {}
        self.cancels = 0
        self.to_follow = queue.SimpleQueue()
        self._to_meddle = queue.SimpleQueue()
        self._fleet = fleet
        self._ledger = Ledger(fleet.folder / "ledger")

    def expect(self, job, task_id):
        for delay, act in job.meddling:
            self._to_meddle.put((time.monotonic() + delay, task_id, act))
        if job.kind == "drip" and "retries" not in job.options and self.to_follow.empty():
            self.to_follow.put(task_id)

    def watch_events(self):
        tq, cursor = self._connect("operator"), None
        while True:
            last_round = self.done.is_set()
            events = through_outages(lambda: tq.events(cursor, 0.2, all_sessions=True))  # noqa: B023
            for event in events:
                cursor = event.cursor
                if event.task_id in self.first_ending:
                    self.changed_after_ending.add(event.task_id)
                elif event.status in FINAL_STATUSES:
                    self.first_ending[event.task_id] = (event.status, event.reason)
                    if event.status == "cancelled":
                        self._look_for_survivors(event.task_id)
            if last_round and not events:
                return

    def read_notices(self, session, chance):
        tq = self._connect(session)
        while True:
            last_round = self.done.is_set()
            batch = through_outages(tq.notifications, 0.2)
            if batch and chance.random() < 0.2:
                continue  # As a reader that dies before it acts: these notices must come again.
            self.notices[session] |= {(notice["task_id"], notice["status"]) for notice in batch}
            through_outages(batch.ack)
            if last_round and not batch:
                return

    def meddle(self):
        # From another session, since a launcher is not told of its own cancels.
        tq, due = self._connect("operator"), []
        while not self.done.is_set():
            with contextlib.suppress(queue.Empty):
                heapq.heappush(due, self._to_meddle.get(timeout=0.02))
            while due and due[0][0] <= time.monotonic():
                _, task_id, act = heapq.heappop(due)
                task = through_outages(tq.get, task_id)
                if act == "cancel":
                    self.cancels += through_outages(task.cancel)
                else:
                    with contextlib.suppress(Unavailable):  # Repeating it would send a second message.
                        self.receipts.append((task_id, task.steer(act).message_id, act))

    def follow(self):
        tq = self._connect("operator")
        while not self.done.is_set():
            with contextlib.suppress(queue.Empty):
                task_id = self.to_follow.get(timeout=0.1)
                self.followed[task_id] = "".join(through_outages(tq.get, task_id).follow())

    def _connect(self, session):
        return self._fleet.client(session=session, notice_batch_seconds=0.05)

    def _look_for_survivors(self, task_id):
        ledger = self._ledger.catch_up()
        runs = [run for event in ("start", "process") for runs in ledger[event].values() for run in runs]
        if any(task_id_of(pid) == task_id for owner, pid in runs if owner == task_id):
            self.alive_when_cancelled.add(task_id)
