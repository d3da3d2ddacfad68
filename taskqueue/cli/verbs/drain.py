import click

from taskqueue.cli import common, exit_codes


@common.verb("drain", "taskqueue drain build-7 --timeout 30m")
@click.argument("worker")
@click.option("--timeout", metavar="T", help="Wait this long for it to leave, then exit 75. `none` waits for good.")
@common.json_option
def command(worker: str, timeout: str | None, as_json: bool) -> int:
    """Tell a worker to take no more tasks, finish the ones that it has, and exit."""
    gone = common.client().drain(worker, timeout or 0)
    if as_json:
        common.print_json({"worker": worker, "drained": gone})
    else:
        common.say(f"Worker {worker} has left." if gone else f"Worker {worker} is draining.")
    return exit_codes.STILL_GOING if timeout and not gone else 0
