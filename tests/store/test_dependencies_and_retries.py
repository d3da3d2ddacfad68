import pytest

from taskqueue import InvalidInput
from tests.harness.waiting import until_status


def test_a_task_starts_when_its_dependencies_complete(tq, fleet):
    done, slow = tq.shell("echo a >> order"), tq.shell("until [ -e go ]; do sleep 0.05; done; echo b >> order")
    done.wait()
    last = tq.shell("cat order", after=[done, slow.task_id, slow])
    assert last.status()["waiting_on"] == "dependency"
    (fleet.folder / "go").touch()
    assert last.result() == "a\nb\n"


def test_a_failed_dependency_fails_all_that_wait_on_it(tq):
    root = tq.shell("sleep 300")
    chain = [root]
    for _ in range(300):
        chain.append(tq.shell("true", after=chain[-1]))
    root.cancel()
    chain.append(tq.shell("true", after=chain[-1]))
    assert {(each["status"], each["reason"]) for each in tq.wait(chain[1:]).done} == {("error", "dependency_failed")}
    late = tq.shell("true", after=root).status()
    assert (late["reason"], late["started_at"]) == ("dependency_failed", None)
    assert root.task_id in late["error"]


def test_retries_back_off_and_keep_each_attempts_output_apart(tq):
    task = tq.shell("echo x >> tries; n=$(wc -l < tries); echo try $n; [ $n = 2 ]", retries=3)
    hopeless, slow = tq.shell("exit 4", retries=1), tq.shell("sleep 60", retries=1, timeout=0.05)
    assert "".join(task.follow(attempt=1)) == "try 1\n"
    assert (task.result(), task.output(attempt=1).text, task.status()["attempt"]) == ("try 2\n", "try 1\n", 2)
    assert [event.status for event in tq.events() if event.task_id == task.task_id] == [
        *("pending", "running", "pending", "running", "completed")
    ]
    with pytest.raises(InvalidInput, match="no attempt 3"):
        task.output(attempt=3)
    assert [(each["status"], each["attempt"]) for each in tq.wait([hopeless, slow]).done] == [
        ("error", 2),
        ("timed_out", 1),
    ]


def test_a_retry_waits_as_pending_and_a_cancel_ends_it(tq):
    task = tq.shell("echo no; exit 1", retries=50)
    follower, seen = task.follow(), ""
    while seen.count("no") < 2:
        seen += next(follower)
    assert seen == "no\n[attempt 2]\nno\n"
    until_status(task, status="pending", celery_state="RETRY", waiting_on="retry")
    task.cancel()
    assert task.wait()["status"] == "cancelled"


def test_a_lost_task_is_retried_on_another_worker(tq, fleet):
    task = tq.shell("[ -e once ] || { touch once; echo first; sleep 300; }", retries=1)
    task.wait_for("first")
    fleet.workers[0].kill()
    second = fleet.worker()
    assert (task.wait()["status"], task.wait()["worker"]) == ("completed", second.name)
