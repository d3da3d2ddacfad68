import click

from taskqueue.cli import common
from taskqueue.errors import InvalidInput


@common.verb("down", "taskqueue down --drain")
@click.option("--drain", is_flag=True, help="Let running tasks finish first.")
@common.json_option
def command(drain: bool, as_json: bool) -> None:
    """Stop local mode's worker and Redis.

    Running tasks end with the reason worker_shutdown. Queued and finished ones are there again after `up`.
    """
    from taskqueue.local import instance

    settings = common.settings()
    if settings.url:
        raise InvalidInput("`down` is for local mode, but a url is set. Unset it, or use `taskqueue drain`.")
    if not drain and (running := instance.running_tasks(settings)):
        common.say(f"Stopping {running} running task{'s' * (running > 1)}; --drain would let them finish.")
    stopped = instance.stop(settings, drain=drain)
    if as_json:
        common.print_json({"home": str(settings.home), "stopped": stopped})
    else:
        common.say(f"{'Stopped' if stopped else 'Nothing was running in'} {common.place_of(settings)}.")
