import pytest

from taskqueue.errors import InvalidInput
from tests.harness.waiting import PATIENCE, until, until_status


def reading(task, fraction, source):
    def found():
        progress = task.status()["progress"]
        return progress and (progress["fraction"], progress["source"]) == (fraction, source) and progress

    return until(found, f"a {source} reading of {fraction}")


def test_each_source_reaches_the_status_and_the_first_one_wins(tq):
    hinted = tq.shell("echo 'row 3 in 12 [9/10]'; sleep 600", progress={"pattern": r"row (\d+) in (\d+)"})
    assert [reading(hinted, 0.25, "hint")[key] for key in ("current", "total")] == [3, 12]

    task = tq.shell('while read -r line; do printf "$line\\n"; done', interactive=True)
    task.steer("on 12/25/2026 coverage: 80%%")
    assert until_status(task, last_line="on 12/25/2026 coverage: 80%")["progress"] is None
    task.steer("[1/10] Building level 75")
    reading(task, 0.1, "detected")
    task.steer(r"\033]9;4;1;40\a")
    reading(task, 0.4, "reported")
    waited = tq.wait(task, timeout=0, progress={task.task_id: {"pattern": r"level (\d+)", "format": "percent"}})
    assert len(waited.pending) == 1
    reading(task, 0.75, "hint")  # From output that came before the hint.
    task.steer("level 140")
    reading(task, 1, "hint")

    with pytest.raises(InvalidInput, match="group"):
        tq.wait(task, timeout=0, progress={task.task_id: "no groups"})


def test_a_reading_survives_a_burst_gains_an_eta_and_restarts_with_a_phase(tq):
    script = """echo '[1/100] Building'; seq 400000; echo burst over; read
        for i in $(seq 2 9); do sleep 0.1; echo "[$i/100] Building"; done; read; echo '[1/4] Linking'; read"""
    task = tq.shell(script, interactive=True)
    assert until_status(task, last_line="burst over")["progress"]["current"] == 1
    task.steer("go")
    assert reading(task, 0.09, "detected")["eta_seconds"] > 0
    task.steer("go")
    assert reading(task, 0.25, "detected")["eta_seconds"] is None


def test_a_slow_pattern_holds_up_nothing_and_gives_way(tq):
    script = f"for i in $(seq 50); do echo {'a' * 60}!; sleep 0.01; done; echo '[1/2] Building'; sleep 600"
    slow = tq.shell(script, progress={"pattern": r"^((?:a|a|aa)+)+\1(\d+)$"})
    assert tq.shell("echo free").result(PATIENCE) == "free\n"
    reading(slow, 0.5, "detected")
    slow.cancel()
    assert slow.wait(PATIENCE)["status"] == "cancelled"
