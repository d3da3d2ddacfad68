import click

from taskqueue.cli import common, exit_codes
from taskqueue.text.plain import one_line


@common.verb("doctor", "taskqueue doctor --url redis://queue.example")
@common.json_option
def command(as_json: bool) -> int:
    """Check the settings, Redis and the workers. Exits 1 if a check fails."""
    from taskqueue.cli.checks import run_checks

    findings = list(run_checks())
    if as_json:
        common.print_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            click.echo(f"{finding.level:<9}{finding.check:<13}{one_line(finding.message, 1000)}")
    return exit_codes.FAILED if any(finding.level == "failure" for finding in findings) else 0
