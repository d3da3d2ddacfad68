import itertools

from tests.harness.waiting import until_status

MARKS = "echo +{n} >> marks; sleep 0.02; echo -{n} >> marks"


def most_at_once(marks):
    return max(itertools.accumulate(1 if mark[0] == "+" else -1 for mark in marks))


def test_limits_hold_across_workers_in_order_and_take_no_slot(fleet):
    fleet.worker(concurrency=2), fleet.worker(concurrency=2)
    tq, other = fleet.client(max_concurrent_tasks=1), fleet.client(session="other")
    first = tq.shell("sleep 300")
    queued = [tq.shell(MARKS.format(n=n)) for n in range(10)]
    assert {task.status()["waiting_on"] for task in queued} == {"limit"}
    assert other.shell("true").wait()["status"] == "completed"
    queued.pop(3).cancel()
    first.cancel()
    tq.wait(queued)
    marks = fleet.folder / "marks"
    assert marks.read_text().split() == [f"{sign}{n}" for n in range(10) if n != 3 for sign in "+-"]

    marks.unlink()
    fleet.cli("limit", "gpu", "0", check=0)
    clients = itertools.cycle([other, fleet.client(session="third", max_concurrent_tasks=1)])
    grouped = [next(clients).shell(MARKS.format(n=n), group="gpu") for n in range(20)]
    assert {task.status()["waiting_on"] for task in grouped} == {"limit"}
    tq.set_limit("gpu", 2)
    assert {status["status"] for status in tq.wait(grouped).done} == {"completed"}
    assert most_at_once(marks.read_text().split()) <= 2


def test_no_ending_keeps_its_place(tq):
    tq.set_limit("one", 1)
    ended = [
        tq.shell("exit 1", group="one"),
        tq.shell(["missing"], group="one"),
        tq.shell("sleep 60", timeout=0.05, group="one"),
        tq.shell("true", queue="unserved", queue_timeout=1, group="one"),
    ]
    assert tq.shell("true", group="one").wait(timeout=30)["status"] == "completed"
    assert [task.status()["reason"] for task in ended] == ["exit", "spawn_failed", "timeout", "queue_timeout"]


def test_a_child_that_would_deadlock_is_refused(tq, fleet):
    parent = tq.shell("sleep 300", group="db")
    until_status(parent, status="running")
    behind_parent = tq.shell("true", after=parent)
    for options in (["--group", "db"], ["--after", parent.task_id], ["--after", behind_parent.task_id]):
        done = fleet.cli("run", *options, "true", env={"TASKQUEUE_PARENT_ID": parent.task_id}, check=125)
        assert "deadlock" in done.stderr
    assert tq.list(parent=parent) == []


def test_cancelling_hundreds_of_queued_tasks_starts_none_of_them(tq, fleet):
    limited = fleet.client(max_concurrent_tasks=1)
    tasks = [limited.shell("sleep 300")] + [limited.shell("touch ran") for _ in range(700)]
    assert len(limited.cancel_all()) == 701
    assert {status["status"] for status in limited.wait(tasks).done} == {"cancelled"}
    assert not (fleet.folder / "ran").exists()
