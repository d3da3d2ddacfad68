"""The completion gate: a completed task's plan item stays in doubt until it is ticked or verified."""

import inspect
import logging
import os
import re
from typing import Any

from taskqueue.client.context import Context
from taskqueue.errors import InvalidInput
from taskqueue.model import values
from taskqueue.model.spec import task_id_of
from taskqueue.model.status import STATUS_OF_SHELF
from taskqueue.model.view import TaskView
from taskqueue.store import sessions, tasks
from taskqueue.text import checklist
from taskqueue.text.checklist import Item
from taskqueue.text.plain import one_line, valid_text

Binding = dict[str, Any]
"""`item` as the launcher named it. For an item of a checklist also its `file`, `title` and `mark`."""

_PLAN_BYTES = 4 * values.MIB


async def bind_plan_item(context: Context, item: str) -> Binding:
    """Binds to the item's words, not its number, so that editing the plan never moves a task to another item."""
    path = context.settings.plan_file
    if context.plan or not path:
        return {"item": item}
    numbered = re.fullmatch(r"\s*todo:\s*(\d{1,9})\s*", item, re.IGNORECASE)
    try:
        items = await _read(context, str(path))
    except InvalidInput:
        if numbered:
            raise
        return {"item": item}
    if numbered:
        if not (named := [each for each in items if each.number == int(numbered[1])]):
            raise InvalidInput(
                f"The plan {path} has {len(items)} top-level checkboxes, so there is no {item}. "
                "Count from todo:1, or add the item first as '- [ ] text'."
            )
    elif len(named := [each for each in items if checklist.plain(each.title) == checklist.plain(item)]) != 1:
        return {"item": item}
    title = one_line(named[0].title, 120)
    return {"item": item, "file": str(path), "title": title, "mark": checklist.mark(items, named[0])}


async def verify_item(context: Context, item: object, evidence: str) -> None:
    evidence = valid_text(values.checked("The evidence", values.text, evidence))[:4000]
    if not isinstance(item, str) or item.startswith("bg_"):
        task_id = values.checked("The item", task_id_of, item)
        bindings = [(await context.view(task_id)).record.get("plan")]
        if not bindings[0]:
            raise InvalidInput(f"Task {task_id} was launched without a plan_item, so it has nothing to verify.")
    else:
        item = values.checked("The item", values.label, item)
        bound = await bind_plan_item(context, item)
        bindings = [{"item": item}, bound if "mark" in bound else await _latest_binding(context, item)]
    await context.prepare_to_write(worker=False)
    for key in {_key(context, binding) for binding in bindings if binding}:
        await sessions.verified(context.store, context.session, key, evidence)


async def gate_for(context: Context, view: TaskView) -> str | None:
    """The section to put above the task's result, if one is due."""
    binding: Binding | None = view.record.get("plan")
    if not binding or view.record["state"] != "SUCCESS":
        return None
    if await sessions.verified(context.store, context.session, _key(context, binding)):
        return None
    name = one_line(binding["item"], 120)
    if context.plan and await _callback_says_ticked(context, binding["item"]):
        return None
    items, found = await _find_in_checklist(context, binding)
    if found and all(each.ticked for each in found):
        return None
    if len(found) == 1:
        name = f"todo:{found[0].number}"
        as_it_stands = {
            "file": binding.get("file", context.settings.plan_file),
            "mark": checklist.mark(items, found[0]),
        }
        if await sessions.verified(context.store, context.session, _key(context, as_it_stands)):
            return None
    title = f' ("{binding["title"]}")' if binding.get("title") else ""
    return (
        f"COMPLETION GATE\nTask {view.task_id} is for plan item {name}{title}, which is not ticked. "
        "That the task finished does not prove that the item is done. Check the work yourself, and only then "
        "tick the item or call verify_task with your evidence."
    )


def _key(context: Context, binding: Binding) -> str:
    """A subagent's word counts for its own launches only."""
    scope = f"{context.launcher} " if context.parent else ""
    if mark := binding.get("mark"):
        file = os.path.basename(binding["file"])
        return f"{scope}box:{checklist.digest(file, mark['words'], mark['nth'], mark['twins'])}"
    return f"{scope}item:{binding['item']}"


async def _latest_binding(context: Context, item: str) -> Binding | None:
    """For a verifier that has no plan: what the session's recent launches meant by this name."""
    if context.nothing_here:
        return None
    views, _ = await tasks.page(
        context.store, list(STATUS_OF_SHELF), session=context.session, parent=None, before=None, limit=500, tail=1
    )
    own = (view.record for view in views if view.record["launcher"] == context.launcher)
    return next((record.get("plan") for record in own if record.get("plan_item") == item), None)


async def _callback_says_ticked(context: Context, item: str) -> bool:
    assert context.plan
    try:
        answer = context.plan(item)
        return bool(await answer if inspect.isawaitable(answer) else answer)
    except Exception as error:
        # A faulty callback must cost neither the result nor the gate.
        logging.getLogger(__name__).warning("The plan callback failed for %r, so its gate stays: %r", item, error)
        return False


async def _find_in_checklist(context: Context, binding: Binding) -> tuple[list[Item], list[Item]]:
    try:
        if "mark" not in binding:
            binding = await bind_plan_item(context, binding["item"])
        if "mark" not in binding:
            return [], []
        # On another machine the same plan may lie elsewhere.
        own = context.settings.plan_file
        items = await _read(context, str(own) if own and not os.path.exists(binding["file"]) else binding["file"])
    except InvalidInput:
        return [], []
    return items, checklist.locate(items, binding["mark"])


async def _read(context: Context, path: str) -> list[Item]:
    def read() -> list[Item]:
        if not os.path.isfile(path):
            raise InvalidInput(f"The plan {path} is not a file. Write the checklist first, or correct plan_file.")
        try:
            with open(path, "rb") as file:
                return checklist.parse(checklist.decode(file.read(_PLAN_BYTES)))
        except OSError as error:
            raise InvalidInput(f"Cannot read the plan {path}: {error.strerror}. Check plan_file.") from None

    return await context.store.link.offload(read)
