import click

from taskqueue.cli import common


@common.verb("verify", "taskqueue verify todo:2 --evidence 'Ran the tests: 41 pass'")
@click.argument("item")
@click.option("--evidence", default="", help="What you checked, and what you saw.")
@common.json_option
def command(item: str, evidence: str, as_json: bool) -> None:
    """Record that a plan item, or the item of a task, has been checked. This lifts its completion gate."""
    tq = common.client()
    item = common.full_id(tq, item) if item.startswith("bg_") else item
    tq.verify(item, evidence)
    if as_json:
        common.print_json({"item": item, "session_id": tq.session, "verified": True})
    else:
        common.say(f"Recorded {item} as verified for session {tq.session}.")
