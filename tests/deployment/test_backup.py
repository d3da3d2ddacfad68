"""The manual's backup and restore."""

import shutil
import subprocess
from pathlib import Path

import pytest

from taskqueue import TaskNotFound
from tests.harness.waiting import PATIENCE, until, until_status


def test_a_restore_turns_time_back_as_the_manual_says(new_fleet, tmp_path):
    fleet = new_fleet(appendonly="yes", repl_diskless_sync_delay=0)
    server, worker = fleet.server, fleet.worker(lease_seconds=4)
    with fleet.client() as tq:
        done, running = tq.shell("echo kept"), tq.shell("sleep 300")
        done.wait(PATIENCE)
        until_status(running, status="running")
        queued = tq.shell("true", queue="unserved")
        backup = [Path(server.program).with_name("redis-cli"), "-s", server.socket, "--rdb", tmp_path / "backup.rdb"]
        subprocess.run(backup, check=True, capture_output=True)
        later = tq.shell("true")
        queued.cancel()
        worker.stop()
        server.stop()

        shutil.rmtree(server.folder / "appendonlydir")
        shutil.copy(tmp_path / "backup.rdb", server.folder / "dump.rdb")
        server.options["appendonly"] = "no"
        server.start()
        server.redis.config_set("appendonly", "yes")
        until(lambda: not any(map(server.redis.info().get, ("aof_rewrite_in_progress", "aof_rewrite_scheduled"))))
        server.stop()
        server.options["appendonly"] = "yes"
        server.start()

        assert done.result(PATIENCE) == "kept\n"
        assert queued.status()["status"] == "pending"
        assert running.wait(PATIENCE)["reason"] == "worker_lost"
        with pytest.raises(TaskNotFound):
            later.status()
