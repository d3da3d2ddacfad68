import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.chaos.faults import FAULTS
from tests.chaos.guards import GUARDS, copy_with_broken
from tests.chaos.run import run


@click.command()
@click.option("--seed", default=1, show_default=True, help="Fixes the tasks and the faults, but not their timing.")
@click.option("--tasks", default=5000, show_default=True, type=click.IntRange(1))
@click.option("--workers", default=3, show_default=True, type=click.IntRange(1))
@click.option("--fault", "faults", multiple=True, type=click.Choice(FAULTS), help="Leave out the other faults.")
@click.option("--break", "guard", type=click.Choice(list(GUARDS)), help="Run on a copy with this guard broken.")
def main(seed, tasks, workers, faults, guard):
    """Puts mixed tasks through a private fleet under faults. Exits 1 if a check finds anything."""
    if sys.platform != "linux":
        raise click.UsageError("The chaos run reads /proc, so it needs Linux.")
    for name in [name for name in os.environ if name.startswith("TASKQUEUE_") or name == "PYTHONDONTWRITEBYTECODE"]:
        del os.environ[name]
    if guard:
        options = [f"--seed={seed}", f"--tasks={tasks}", f"--workers={workers}", *(f"--fault={f}" for f in faults)]
        sys.exit(_run_broken(guard, options))

    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="tq-chaos-"))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["XDG_CONFIG_HOME"] = str(folder)
    report = run(folder, seed=seed, tasks=tasks, workers=workers, faults=faults or FAULTS)
    click.echo(f"Seed {seed}, {time.monotonic() - began:.0f} s")
    for title, counts in [("Load", report.counts), ("Faults", report.faults), ("Endings", report.endings)]:
        click.echo(f"{title}: " + ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
    for title, found in report.findings.items():
        click.echo(f"{len(found):>5} {title}")
        for finding in found[:5]:
            click.echo(f"        {finding}")
    if any(report.findings.values()):
        click.echo(f"The ledger and the logs are in {folder}")
        sys.exit(1)
    shutil.rmtree(folder)


def _run_broken(guard, options):
    with tempfile.TemporaryDirectory() as copy:
        copy_with_broken(guard, Path(copy))
        paths = {"PYTHONPATH": os.pathsep.join([copy, str(Path(__file__).parents[2])])}
        return subprocess.call([sys.executable, "-P", "-m", "tests.chaos", *options], env=os.environ | paths)


main()
