import asyncio

import pytest

from taskqueue import AsyncClient, InvalidInput, TaskNotFound
from taskqueue.tools import AsyncTools, Tools
from tests.harness.waiting import until_status

GATE = "COMPLETION GATE"


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "PLAN.md").write_text("- [ ] Build it\n  - [x] A part\n- [ ] Ship it\n")
    return tmp_path / "PLAN.md"


def completed(client, item):
    task = client.shell("echo $((6 * 7))-done", plan_item=item)
    until_status(task, status="completed")
    return task.task_id


def gated(client, task_id):
    answer = Tools(client).call("task_result", {"task_id": task_id})
    assert "42-done" in answer
    return GATE in answer


def test_every_sight_of_the_result_is_gated_until_the_item_is_ticked(fleet, tq, plan):
    client = fleet.client(plan_file=plan)
    task_id, tools = completed(client, "todo:1"), Tools(client)

    def sights():
        return [
            tools.call("task_result", {"task_id": task_id}),
            tools.call("task_result", {"task_id": task_id}),
            tools.call("task_output", {"task_id": task_id}),
            tools.call("task_output", {"task_id": task_id, "tail": 1}),
            tools.call("wait_tasks", {"task_ids": [task_id]}),
            tools.call("wait_tasks", {"task_ids": [task_id], "pattern": "done"}),
        ]

    for text in [fleet.cli("inbox", "--peek").stdout, client.notifications().text, *sights()]:
        assert text.index(GATE) < text.index("Build it") < text.index("42-done")
    for name in ("task_status", "cancel_task"):
        assert "42-done" not in tools.call(name, {"task_id": task_id})

    plan.write_bytes(b"* [X] Inserted\r\n* [ ] Build it\r\n* [X] Ship it\r\n")
    assert all("todo:2" in text for text in sights())
    plan.write_text("1. [ ] Inserted\n2. [x] ~~Build it~~ (it builds)\n")
    assert not any(GATE in text for text in sights())
    assert not gated(tq, task_id)  # A reader that was told of no plan.
    plan.unlink()
    assert gated(client, task_id)


def test_verifying_lifts_the_gate_of_that_item_for_that_session(fleet, tq, plan):
    client = fleet.client(plan_file=plan)
    build, ship = completed(client, "todo:1"), completed(client, "ship it")
    plan.write_text("- [ ] Inserted\n" + plan.read_text())
    inserted = completed(client, "todo:1")
    fleet.client(session="other", plan_file=plan).verify(build)
    until_status(parent := tq.shell("sleep 300"), status="running")
    fleet.client(parent_id=parent.task_id, plan_file=plan).verify("todo:2")
    assert [gated(client, each) for each in (inserted, build, ship)] == [True, True, True]

    fleet.cli("verify", "todo:1", check=0)
    assert [gated(client, each) for each in (inserted, build, ship)] == [False, True, True]
    assert "empty" in Tools(client).call("verify_task", {"task_id": build, "evidence": " "})
    assert gated(client, build)
    Tools(client).call("verify_task", {"task_id": build, "evidence": "It builds."})
    assert [gated(client, each) for each in (build, ship)] == [False, True]
    client.verify("todo:3")
    assert not gated(client, ship)


def test_unfinished_and_failed_tasks_show_no_gate_and_cannot_be_verified(fleet, tq, plan):
    client = fleet.client(plan_file=plan)
    tools, failed = Tools(client), client.shell("exit 1", plan_item="todo:1")
    until_status(failed, status="error")
    assert GATE not in client.notifications().text
    for task in (failed, client.shell("sleep 300", plan_item="todo:1")):
        assert GATE not in tools.call("task_result", {"task_id": task.task_id, "timeout_seconds": 0})
        assert "Only completed" in tools.call("verify_task", {"task_id": task.task_id, "evidence": "Trust me"})
    assert "without a plan_item" in tools.call("verify_task", {"task_id": completed(client, None), "evidence": "x"})


def test_a_launch_for_an_item_that_is_not_there_is_refused(fleet, plan):
    client = fleet.client(plan_file=plan)
    for item in ("todo:0", "todo:3"):
        with pytest.raises(InvalidInput, match="has 2 top-level checkboxes"):
            client.shell("true", plan_item=item)
    with pytest.raises(TaskNotFound):
        client.verify("bg_mistyped")
    plan.unlink()
    with pytest.raises(InvalidInput, match=r"PLAN\.md is not a file"):
        client.shell("true", plan_item="todo:1")
    assert client.list() == []


def test_the_plan_can_be_a_callback(fleet, tq):
    ticks = {}
    client = fleet.client(plan=ticks.__getitem__)
    task_id = completed(client, "PROJ-7")
    assert gated(client, task_id)  # The callback raised.
    ticks["PROJ-7"] = False
    assert gated(client, task_id)
    ticks["PROJ-7"] = True
    assert not gated(client, task_id)

    async def ticked(item):
        await asyncio.sleep(0)
        return ticks[item]

    async def read():
        async with AsyncClient(**fleet.settings, plan=ticked) as other:
            return await AsyncTools(other).call("task_result", {"task_id": task_id})

    assert GATE not in asyncio.run(read())
    ticks["PROJ-7"] = False
    assert GATE in asyncio.run(read())
