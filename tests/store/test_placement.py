from tests.harness.waiting import until_status


def test_tasks_go_only_to_their_queue_or_worker_and_say_what_they_wait_on(fleet):
    tq = fleet.client()
    on_gpu, pinned = tq.shell("true", queue="gpu"), tq.shell("true", worker="second")
    assert on_gpu.initial_status["waiting_on"] == "worker"
    assert "No live worker serves the queue gpu" in fleet.cli("run", "-d", "--queue", "gpu", "true").stderr
    fleet.worker("first", concurrency=1)
    hog = tq.shell("sleep 300")
    until_status(hog, worker="first")
    behind = tq.shell("true")
    assert [task.status()["waiting_on"] for task in (on_gpu, pinned, behind)] == ["worker", "worker", "slot"]

    fleet.worker("second", queues="default,gpu")
    assert [task.wait()["worker"] for task in (on_gpu, pinned, behind)] == ["second"] * 3
    first = fleet.cli_json("workers")[0]
    assert (first["name"], first["queues"], first["slots_in_use"]) == ("first", ["default"], 1)


def test_priority_comes_first_and_then_order(fleet):
    tq = fleet.client()
    order = ["low 1", "normal 1", "high 1", "normal 2", "low 2", "high 2"]
    tasks = [tq.shell(f"echo {name} >> order", priority=name.split()[0]) for name in order]
    fleet.worker(concurrency=1)
    tq.wait(tasks)
    assert (fleet.folder / "order").read_text().splitlines() == [
        *("high 1", "high 2", "normal 1", "normal 2", "low 1", "low 2")
    ]


def test_queue_timeout_ends_only_a_task_that_has_not_started_even_with_no_worker(fleet):
    tq = fleet.client()
    status = tq.shell("true", queue_timeout=0.1).wait(timeout=30)
    assert (status["status"], status["reason"]) == ("error", "queue_timeout")
    fleet.worker()
    started = tq.shell("until [ -e go ]; do sleep 0.05; done", queue_timeout=3)
    tq.shell("true", queue="unserved", queue_timeout=3.1).wait()
    (fleet.folder / "go").touch()
    assert started.wait()["status"] == "completed"
