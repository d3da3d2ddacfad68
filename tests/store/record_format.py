"""Records what this release stores, for test_old_formats.py. Run once for each new format:

python -m tests.store.record_format
"""

import json
import tempfile
from pathlib import Path

from taskqueue.store.scripts import FORMAT
from tests.harness.fleet import Fleet
from tests.harness.model_server import ModelServer
from tests.harness.server import Server
from tests.harness.waiting import until

FOLDER = Path(__file__).with_name("formats")


def fill(fleet):
    tq = fleet.client(session="old", cleanup_after_seconds=None, output_max_bytes=2048)
    (inputs := fleet.folder / "inputs").mkdir()
    (inputs / "sent.txt").write_text("sent\n")
    with ModelServer(lambda request: "The answer.") as model:
        worker = fleet.worker(toml=model.agent("helper"))
        tq.shell("seq 2000", key="flood")
        tq.shell("echo broken; exit 3", key="failed")
        tq.shell("cp sent.txt built.txt", key="built", inputs=inputs, artifacts="built.txt")
        tq.subagent("helper", "The question.", key="asked")
        until(lambda: not tq.list(["pending", "running"]))
        worker.stop()
    tq.set_limit("one", 1)
    queued = tq.shell("read line; echo $line $WORD", key="queued", interactive=True, env={"WORD": "kept"}, group="one")
    queued.steer("steered")
    tq.shell("cat sent.txt", key="limited", inputs=inputs, group="one")
    tq.shell("echo after", key="dependant", after=queued)


def commands(redis, key):
    """The command that makes the key again, with bytes as Latin-1."""
    match redis.type(key).decode():
        case "string":
            return [[b"SET", key, redis.get(key)]]
        case "hash":
            return [[b"HSET", key, *(part for pair in redis.hgetall(key).items() for part in pair)]]
        case "list":
            return [[b"RPUSH", key, *redis.lrange(key, 0, -1)]]
        case "set":
            return [[b"SADD", key, *redis.smembers(key)]]
        case "zset":
            scored = redis.zrange(key, 0, -1, withscores=True)
            return [[b"ZADD", key, *(part for member, score in scored for part in (b"%d" % score, member))]]
    entries = redis.xrange(key)
    return [[b"XADD", key, entry, *(part for pair in fields.items() for part in pair)] for entry, fields in entries]


def main():
    server = Server()
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(server, Path(folder))
        fleet.settings["namespace"] = "stored"
        fill(fleet)
        lasting = [key for key in sorted(server.redis.keys()) if server.redis.ttl(key) == -1]
        lines = [
            json.dumps([word.decode("latin-1") for word in command])
            for key in lasting
            for command in commands(server.redis, key)
        ]
    server.close()
    with (FOLDER / f"{FORMAT}.jsonl").open("x") as file:
        file.write("\n".join(lines).replace(Path(folder).name, "recorded") + "\n")


if __name__ == "__main__":
    main()
