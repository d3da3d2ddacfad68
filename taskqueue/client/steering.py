"""Messages to a running task, and their receipts."""

from taskqueue.client.context import Context, new_id, remaining
from taskqueue.errors import InvalidInput
from taskqueue.model import values
from taskqueue.model.replies import Receipt
from taskqueue.store import tasks
from taskqueue.text.plain import valid_text

_REASONS = {
    "not_steerable": "The command was launched without the option `interactive` or `pty`, so it has no input.",
    "ended": "The task has ended or is stopping.",
}
_NOT_TAKEN = "The task ended, or closed its input, before it took the message."


def check_message(message: object) -> str:
    return values.checked("The message", lambda text: values.within(values.MIB, values.text(text)), message)


async def send(context: Context, task_id: str, text: str, mode: str) -> Receipt:
    message = {"message_id": new_id("msg_"), "mode": mode, "text": valid_text(text)}
    state, why = await tasks.steer(context.store, task_id, message)
    return Receipt(message_id=message["message_id"], state=state, reason=_REASONS.get(why))


async def look_up(context: Context, task_id: str, message_id: str) -> Receipt:
    state = await tasks.receipt_state(context.store, task_id, valid_text(message_id))
    if state is None:
        raise InvalidInput(f"Task {task_id} was sent no message with the id {message_id!r}.")
    reason = None
    if state == "undelivered":
        reason = _NOT_TAKEN if (await context.view(task_id)).record.get("steerable") else _REASONS["not_steerable"]
    return Receipt(message_id=message_id, state=state, reason=reason)


async def await_delivery(context: Context, task_id: str, receipt: Receipt, deadline: float | None) -> Receipt:
    """The receipt once it is no longer `queued`, or as it stands at the deadline."""
    store, message_id = context.store, receipt.message_id
    with store.listening([tasks.receipts_channel(task_id), tasks.ending_channel(task_id)]) as subscription:
        while receipt.state == "queued" and remaining(deadline) != 0:
            await subscription.next(remaining(deadline))
            receipt = await store.outlasting(lambda: look_up(context, task_id, message_id), deadline)
    return receipt
