"""Redis and each worker get a network namespace of their own. The machine's network is not touched."""

import shlex
import shutil
import subprocess

import pytest

from tests.faults.machine import ATTEMPTS, LEASE, LOST, ending, held_until, lines_in
from tests.harness.programs import conda_program
from tests.harness.waiting import alive, pid_in, until, until_status

ISOLATE = ["unshare", "--map-root-user", "--net"]


class Network:
    """A hub, and one cable from it to each further namespace."""

    def __init__(self):
        self._holders = []
        self.hub = self._hold(ISOLATE)

    def plug_in(self, cable):
        """Gives the prefix that runs a command at the cable's far end, and the hub's address from there."""
        far = self._hold([*self.hub, "unshare", "--net"])
        near_address, far_address = (f"192.0.2.{4 * len(self._holders) + end}" for end in (1, 2))
        self._ip(self.hub, f"link add name {cable} type veth peer name uplink netns {self._holders[-1].pid}")
        for place, device, address in [(self.hub, cable, near_address), (far, "uplink", far_address)]:
            self._ip(place, f"address add {address}/30 dev {device}")
            self._ip(place, f"link set dev {device} up")
        return far, near_address

    def set_cable(self, cable, state):
        self._ip(self.hub, f"link set dev {cable} {state}")

    def close(self):
        for holder in self._holders:
            holder.communicate()

    def _hold(self, prefix):
        holder = subprocess.Popen([*prefix, "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holders.append(holder)
        assert holder.stdout.readline()
        return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    def _ip(self, place, words):
        subprocess.run([*place, "ip", *words.split()], check=True)


@pytest.fixture
def network(no_leaks):
    if missing := [program for program in ("unshare", "nsenter", "ip") if not shutil.which(program)]:
        pytest.skip(f"A partition needs {', '.join(missing)}.")
    trial = subprocess.run([*ISOLATE, "ip", "link", "add", "type", "veth"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"Network namespaces are not allowed here: {trial.stderr.strip()}")
    network = Network()
    yield network
    network.close()


def test_a_partition_is_survived_within_the_lease_and_settled_beyond_it(network, new_server, new_fleet, tmp_path):
    in_the_hub = tmp_path / "redis-server"
    in_the_hub.write_text(f'#!/bin/sh\nexec {shlex.join([*network.hub, conda_program("redis-server")])} "$@"\n')
    in_the_hub.chmod(0o700)
    fleet = new_fleet(new_server(str(in_the_hub), port=6379, bind="0.0.0.0", protected_mode="no"))
    tq = fleet.client()

    def start_worker(name, lease):
        prefix, address = network.plug_in(name)
        return fleet.worker(name, prefix=prefix, url=f"redis://{address}", lease_seconds=lease)

    start_worker("hasty", LEASE)
    retried, lost = tq.shell(ATTEMPTS, retries=1), tq.shell("echo $$ > lost; echo ran >> runs; sleep 300")
    first, orphan = pid_in(tmp_path / "first"), pid_in(tmp_path / "lost")
    start_worker("patient", 120)
    survivor = tq.shell(f"echo 1; {held_until('cut')}; echo 2 | tee wrote; {held_until('healed')}", worker="patient")
    until_status(survivor, last_line="1")

    for cable in ("hasty", "patient"):
        network.set_cable(cable, "down")
    try:
        (tmp_path / "cut").touch()
        until(lambda: lines_in(tmp_path / "wrote"))
        verdict = lost.wait(30)
        assert ending(verdict) == LOST
        assert alive(orphan) and not alive(first)
        assert (survivor.status()["status"], survivor.status()["last_line"]) == ("running", "1")

        network.set_cable("patient", "up")
        (tmp_path / "healed").touch()
        assert survivor.result(60) == "1\n2\n"
        assert (retried.result(60), retried.status()["worker"]) == ("alone\n", "patient")
    finally:
        for cable in ("hasty", "patient"):
            network.set_cable(cable, "up")

    assert tq.shell("echo rejoined", worker="hasty").result(60) == "rejoined\n"
    until(lambda: not alive(orphan), "the returned worker to kill its task")
    assert lost.status() == verdict
    assert lines_in(tmp_path / "runs") == ["ran"]
