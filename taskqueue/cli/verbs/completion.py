import click
from click.shell_completion import get_completion_class

from taskqueue.cli import common


@common.verb("completion", 'eval "$(taskqueue completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes verbs, options and task ids."""
    completion = get_completion_class(shell)
    assert completion
    root = click.get_current_context().find_root().command
    click.echo(completion(root, {}, "taskqueue", "_TASKQUEUE_COMPLETE").source())
