"""From a call of `shell` or `subagent` to a stored task."""

import contextlib
import math
import os
from collections.abc import Mapping
from typing import Any

from taskqueue.client.context import Context, new_id
from taskqueue.errors import InvalidInput, TaskQueueError, Unavailable
from taskqueue.model import values
from taskqueue.model.spec import PRIORITIES, check_command, check_options, check_prompt, shown_command
from taskqueue.model.view import Record, TaskView
from taskqueue.store import fleet, tasks
from taskqueue.store.store import NotReplicated
from taskqueue.text.plain import one_line, valid_text

_FOR_THE_WORKER = (
    "env",
    "interactive",
    "pty",
    "keep_children",
    "nested",
    "expected_output",
    "load_skills",
    "deps",
    "resume",
)


async def launch_shell(context: Context, command: object, options: Mapping[str, object]) -> TaskView:
    command, given = check_command(command), check_options("shell", options)
    shown = shown_command(command)
    steerable = given.get("interactive") or given.get("pty")
    record = {"kind": "shell", "command": shown, "description": one_line(shown, 80), "steerable": steerable}
    return await _launch(context, record, {"command": command}, given)


async def launch_subagent(context: Context, agent: object, prompt: object, options: Mapping[str, object]) -> TaskView:
    name = values.checked("The agent's name", values.name, agent)
    prompt, given = check_prompt(prompt), check_options("subagent", options)
    if "resume" in given:
        await _check_resumable(context, given["resume"], name)
    record = {
        "kind": "subagent",
        "agent": name,
        "description": one_line(prompt[:1000], 80),
        "steerable": True,
    }
    return await _launch(context, record, {"prompt": prompt}, given)


async def _check_resumable(context: Context, task_id: str, agent: str) -> None:
    earlier = await context.view(task_id)
    if earlier.record.get("agent") != agent:
        ran = earlier.record.get("agent", "a shell command")
        raise InvalidInput(f"Task {task_id} ran {ran}, so the agent {agent} cannot resume it.")
    if not earlier.final:
        raise InvalidInput(f"Task {task_id} has not ended. Steer it, or wait for it before you resume it.")


async def _launch(context: Context, record: Record, spec: dict[str, Any], given: dict[str, Any]) -> TaskView:
    record = _record(context, record, given)
    spec |= _spec(context, given)
    if "cwd" in spec:
        record["cwd"] = valid_text(spec["cwd"])
    if "plan_item" in given:
        from taskqueue.client.gate import bind_plan_item

        record["plan"] = await bind_plan_item(context, given["plan_item"])
    inputs = _inputs_folder(context, given)
    await context.prepare_to_write(worker=True)
    if not inputs and not given.get("artifacts"):
        return await _hand_over(context, record, spec)
    from taskqueue.client.uploading import files_held

    async with files_held(context, record, spec, given, inputs):
        return await _hand_over(context, record, spec)


async def _hand_over(context: Context, record: Record, spec: dict[str, Any]) -> TaskView:
    if not context.local or context.parent:
        return await _store(context, record, spec)

    record["env_file"] = True
    await _hand_over_environment(context, record["id"])
    try:
        view = await _store(context, record, spec)
    except BaseException as error:
        if isinstance(error, TaskQueueError) and not isinstance(error, Unavailable):
            context.local.remove_environment(record["id"])
        raise
    if view.task_id != record["id"] or view.final:
        context.local.remove_environment(record["id"])
    if view.record.get("waiting") == "queue" and not view.served:
        # The local worker has died or been stopped since this client last looked.
        context.local_is_up = False
        await context.prepare_to_write(worker=True)
    return view


async def _hand_over_environment(context: Context, task_id: str) -> None:
    assert context.local
    if not context.local.wanted.exists():
        context.local_is_up = False
        await context.prepare_to_write(worker=True)
    context.local.write_environment(task_id, os.environ)


async def _store(context: Context, record: Record, spec: dict[str, Any]) -> TaskView:
    store = context.store
    try:
        return await tasks.launch(
            store,
            record,
            spec,
            joined=context.joined(),
            parent_token=context.parent.token if context.parent else None,
            replicas=context.settings.min_replicas,
        )
    except NotReplicated as error:
        # Workers wait for the replicas too, so the command has most likely not started.
        with contextlib.suppress(TaskQueueError):
            cause = {"reason": "cancelled", "by": "min_replicas", "message": str(error)}
            await tasks.stop(store, record["id"], cause, launcher=context.launcher)
            await tasks.remove(store, record["id"])  # Else its `key` would bring it back.
        raise Unavailable(f"{error} The launch was withdrawn. Check the replicas, then launch again.") from None
    except Unavailable as error:
        if not store.reached:
            raise
        raise Unavailable(
            f"{error} If the launch got through, its id is {record['id']}; a `key` makes repeating it safe."
        ) from None


def _record(context: Context, record: Record, given: dict[str, Any]) -> Record:
    settings = context.settings
    record = record | {
        "id": new_id("bg_"),
        "description": given.get("description") or record["description"] or record["kind"],
        "session": context.session,
        "launcher": context.launcher,
        "parent": context.parent.task_id if context.parent else None,
        "pin": given.get("worker"),
        "hint": given.get("progress"),
        "gates": _gates(context, record["kind"], given.get("group")),
        "keep": _milliseconds(settings.cleanup_after_seconds),
        "queue_timeout": _milliseconds(given.get("queue_timeout")),
        "quiet_after": None if given.get("service") else settings.quiet_warn_seconds,
    }
    record |= {name: given.get(name) for name in ("queue", "key", "after", "retries", "group", "service", "plan_item")}
    return {name: value for name, value in record.items() if value} | {
        "priority": PRIORITIES[given.get("priority", "normal")],
        "max_depth": settings.max_depth,
        "max_descendants": settings.max_descendants,
    }


def _gates(context: Context, kind: str, group: str | None) -> list[dict[str, Any]]:
    """Session limits count only a session's own launches, so children are never starved."""
    settings = context.settings
    gates: list[dict[str, Any]] = []
    if not context.parent:
        if kind == "subagent" and settings.max_concurrent_subagents:
            gates.append({"name": f"subagents:{context.session}", "limit": settings.max_concurrent_subagents})
        if settings.max_concurrent_tasks:
            gates.append({"name": f"session:{context.session}", "limit": settings.max_concurrent_tasks})
    if group:
        gates.append({"name": fleet.group_gate(group)})
    return gates


def _spec(context: Context, given: dict[str, Any]) -> dict[str, Any]:
    settings = context.settings
    spec = {name: given[name] for name in _FOR_THE_WORKER if name in given} | {
        "timeout": given.get("timeout", None if given.get("service") else settings.timeout_seconds),
        "cancel_timeout": given.get("cancel_timeout", settings.cancel_timeout_seconds),
        "output_max_bytes": settings.output_max_bytes,
    }
    if "inputs" in given:
        return spec
    # The caller's folder counts only where the task shares its disk. Else the worker's `workdir` does.
    if context.local:
        spec["cwd"] = _from_here(context, given.get("cwd", ""))
    elif "cwd" in given:
        spec["cwd"] = given["cwd"]
    if context.parent:
        spec["cwd_beside_parent"] = _from_here(context, given.get("cwd", ""))
    return spec


def _inputs_folder(context: Context, given: dict[str, Any]) -> str | None:
    if "inputs" not in given:
        if given.get("include_git") or given.get("include_env"):
            raise InvalidInput("include_git and include_env say what to send with `inputs`. Name that folder too.")
        return None
    if not given["inputs"]:
        raise InvalidInput("The option 'inputs' is empty. Name a folder, such as '.'.")
    if not os.path.isdir(folder := _from_here(context, given["inputs"])):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise InvalidInput(f"The inputs path {folder!r} {problem}. Name the folder to send.")
    return folder


def _from_here(context: Context, path: str) -> str:
    path = os.path.expanduser(path)
    if os.path.isabs(path):
        return path
    try:
        here = (context.parent and context.parent.folder) or os.getcwd()
    except FileNotFoundError:
        raise InvalidInput("The current folder no longer exists. Change to another, or pass cwd.") from None
    return os.path.normpath(os.path.join(here, path))


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds * 1000)
