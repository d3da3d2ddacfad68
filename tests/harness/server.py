import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.harness.programs import conda_program
from tests.harness.waiting import until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A Redis of its own. Keywords are its options, with _ for -; `port` adds a loopback port."""

    def __init__(self, program="redis-server", **options):
        # Not pytest's folder, whose path is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="tq-"))
        self.socket = self.folder / "redis.sock"
        self.program = conda_program(program)
        self.options = {"port": 0, "bind": "127.0.0.1", "save": "", "unixsocket": self.socket} | options
        self.url = f"unix://{self.socket}"
        self.redis = redis.Redis.from_url(self.url, password=options.get("requirepass"), protocol=2)
        self.start()

    def start(self):
        words = [str(word) for name, value in self.options.items() for word in (f"--{name.replace('_', '-')}", value)]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([self.program, *words], cwd=self.folder, stdout=log, stderr=log)
        until(self._answers, "Redis to start")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        self.process.wait()

    def close(self):
        self.redis.close()
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.folder)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.redis.ping()
        except redis.ConnectionError:
            return False
