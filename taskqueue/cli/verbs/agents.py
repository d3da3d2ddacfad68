from taskqueue.cli import common
from taskqueue.cli.tables import print_table


@common.verb("agents", "taskqueue agents")
@common.json_option
def command(as_json: bool) -> None:
    """List the agents that workers have offered in the last day."""
    tq = common.client()
    agents = tq.agents()
    if as_json:
        common.print_json(agents)
    elif agents:
        print_table(
            ["NAME", "WORKERS", "DESCRIPTION"], ([each.name, len(each.workers), each.description] for each in agents)
        )
    if not agents:
        common.say(
            f"No agents ({common.place_of(tq.settings)}). Define one under [agents] in a worker's settings file."
        )
