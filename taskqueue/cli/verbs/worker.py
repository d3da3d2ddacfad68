import click

from taskqueue.cli import common


@common.verb("worker", "taskqueue worker --url redis://queue.example --queue default --queue gpu")
@click.option("--concurrency", type=click.IntRange(1), help="How many tasks run at once.")
@click.option("-Q", "--queue", "queues", multiple=True, help="A queue to serve, instead of `default`.")
@click.option("-n", "--name", help="For pinning and draining. By default the host's name and the pid.")
def command(concurrency: int | None, queues: tuple[str, ...], name: str | None) -> int:
    """Run a worker.

    SIGTERM drains it: running tasks finish, and then services are stopped. A second signal stops all.
    """
    settings = common.settings(concurrency=concurrency, queues=",".join(queues) or None)
    return int(common.plugin("worker")(settings, name))
