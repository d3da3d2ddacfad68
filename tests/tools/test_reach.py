import json

from taskqueue import Client
from taskqueue.tools import Tools
from tests.harness.waiting import until_status


def calls_about(task_id):
    about = {"task_id": task_id}
    return [
        *((name, about) for name in ("task_status", "task_result", "task_output", "cancel_task", "download_artifacts")),
        ("steer_task", about | {"message": "hello"}),
        ("verify_task", about | {"evidence": "none"}),
        ("wait_tasks", {"task_ids": [task_id]}),
        ("wait_tasks", {"progress": {task_id: {"pattern": r"(\d+)/(\d+)"}}, "timeout_seconds": 0}),
        ("run_background_command", {"command": "true", "after": [task_id]}),
        ("run_background_task", {"agent_mode": "any", "prompt": "x", "resume": task_id}),
    ]


def assert_out_of_reach(tools, task):
    unknown = "bg_" + "0" * 20
    for (name, arguments), (_, for_unknown) in zip(calls_about(task.task_id), calls_about(unknown), strict=True):
        answer = tools.call(name, arguments)
        assert "not found" in answer and answer.replace(task.task_id, unknown) == tools.call(name, for_unknown)
    assert task.task_id not in tools.call("list_tasks")


def running(client):
    task = client.shell("sleep 300")
    until_status(task, status="running")
    return task


def test_tools_reach_only_their_own_tasks_and_descendants(fleet, tq, tmp_path):
    parent, sibling = running(tq), running(tq)
    nested = fleet.client(parent_id=parent.task_id)
    child = running(nested)
    grandchild = running(fleet.client(parent_id=child.task_id))
    stranger = fleet.client(session="other")
    running(stranger)

    for task in (parent, grandchild):
        assert_out_of_reach(Tools(stranger, root=tmp_path), task)
    for task in (parent, sibling):
        assert_out_of_reach(Tools(nested, root=tmp_path), task)
    Tools(stranger).call("cancel_task", {"cancel_all": True})
    for client in (tq, nested):
        assert json.loads(Tools(client).call("task_status", {"task_id": grandchild.task_id}))["status"] == "running"
    Tools(nested).call("cancel_task", {"cancel_all": True})
    statuses = [task.status()["status"] for task in (parent, sibling, child, grandchild)]
    assert statuses == ["running", "running", "cancelled", "cancelled"]


def test_paths_stay_inside_the_root_and_files_travel(local, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "root-sibling"
    (root / "src").mkdir(parents=True)
    outside.mkdir()
    (root / "src" / "in.txt").write_text("sent")
    (root / "link").symlink_to(outside)
    tq = Client()
    tools = Tools(tq, root=root)

    def run(command, **more):
        launched = json.loads(tools.call("run_background_command", {"command": command, **more}))
        return launched["task_id"], tools.call("task_result", {"task_id": launched["task_id"]})

    assert run("pwd")[1].endswith(f"{root}\n")
    assert run("pwd", cwd="src")[1].endswith(f"{root}/src\n")
    built, result = run("cp in.txt out.txt", inputs=".", cwd="src", artifacts=["**/out.txt", "*.none"])
    assert "Artifacts: 1 (4 bytes)" in result and "out.txt" in result and "Nothing matched *.none" in result

    for path in ("..", "src/../..", str(outside), "link", "link/new", "~"):
        for name in ("cwd", "inputs"):
            assert "leads outside" in tools.call("run_background_command", {"command": "true", name: path})
        assert "leads outside" in tools.call("download_artifacts", {"task_id": built, "dest": path})
    for more in ({"artifacts": ["../*"]}, {"inputs": "src", "cwd": ".."}):
        assert "must stay inside" in tools.call("run_background_command", {"command": "true", **more})
    assert len(tq.list()) == 3 and not list(outside.iterdir())

    (name,) = json.loads(tools.call("download_artifacts", {"task_id": built, "dest": "got"}))["files"]
    assert (root / "got" / name).read_text() == "sent"
