"""The task that the peers run. It is apart from Celery's app because RQ imports it anew for each job."""

import subprocess


def run(command: list[str]) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
