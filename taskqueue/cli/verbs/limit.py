import click

from taskqueue.cli import common
from taskqueue.model import values


@common.verb("limit", "taskqueue limit gpu 2")
@click.argument("group")
@click.argument("n", metavar="N")
@common.json_option
def command(group: str, n: str, as_json: bool) -> None:
    """Let at most N tasks of a group run at once, across the fleet.

    0 pauses the group, and none lifts the limit.
    """
    limit = values.checked("The limit", values.optional(values.whole_number(0)), n)
    common.client().set_limit(group, limit)
    if as_json:
        common.print_json({"group": group, "limit": limit})
