"""A first and a repeated launch of a 10,000-file tree, beside tar with zstd and rsync.

Bytes are what Redis received, the archive's size, and what rsync says it sent. Seconds run until the
launch returns ("launch"), and until a new copy of the tree is ready ("copy"); rsync updates its one copy.
"""

import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.rig import redis_server
from tests.harness.fleet import Fleet

FILES = 10_000
FILE_BYTES = 4096
Figures = dict[str, float]


def write_tree(root: Path) -> None:
    """Real source code: Python's own library, cut into files of up to 4 KiB."""
    library = Path(sysconfig.get_path("stdlib"))
    source = b"".join(path.read_bytes() for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts)
    size = min(FILE_BYTES, len(source) // FILES)
    for number in range(FILES):
        path = root / f"package{number // 1000}" / f"part{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source[number * size : (number + 1) * size])


def with_taskqueue(fleet: Fleet, tree: Path) -> Figures:
    """The worker is held back during the launch, so that the bytes are the client's."""
    tq, redis = fleet.client(), fleet.server.redis
    tq.set_limit("held", 0)
    before, began = redis.info("stats")["total_net_input_bytes"], time.perf_counter()
    task = tq.shell("true", inputs=tree, group="held")
    launched, sent = time.perf_counter() - began, redis.info("stats")["total_net_input_bytes"] - before
    tq.set_limit("held", None)
    task.result(120)
    return {"KiB sent": sent / 1024, "s to launch": launched, "s to copy": time.perf_counter() - began}


def with_tar(tree: Path, scratch: Path) -> Figures:
    copy, archive = Path(tempfile.mkdtemp(dir=scratch)), scratch / "tree.tar.zst"
    began = time.perf_counter()
    subprocess.run(["tar", "-I", "zstd", "--sort=name", "-cf", archive, "-C", tree, "."], check=True)
    packed = time.perf_counter() - began
    subprocess.run(["tar", "-I", "zstd", "-xf", archive, "-C", copy], check=True)
    return {"KiB sent": archive.stat().st_size / 1024, "s to pack": packed, "s to copy": time.perf_counter() - began}


def with_rsync(tree: Path, scratch: Path) -> Figures:
    began = time.perf_counter()
    report = subprocess.check_output(["rsync", "-az", "--no-whole-file", "--stats", f"{tree}/", scratch / "mirror"])
    sent = re.findall(rb"Total bytes sent: (\S+)", report)[0]
    return {"KiB sent": int(re.sub(rb"\D", b"", sent)) / 1024, "s to copy": time.perf_counter() - began}


def measure() -> Figures:
    with redis_server() as server, tempfile.TemporaryDirectory() as folder:
        scratch, tree, fleet = Path(folder), Path(folder, "tree"), Fleet(server, Path(folder))
        write_tree(tree)
        contenders: dict[str, Callable[[], Figures]] = {"taskqueue": lambda: with_taskqueue(fleet, tree)}
        if shutil.which("tar") and shutil.which("zstd"):
            contenders["tar+zstd"] = lambda: with_tar(tree, scratch)
        if shutil.which("rsync"):
            contenders["rsync"] = lambda: with_rsync(tree, scratch)
        figures: Figures = {}
        worker = fleet.worker()
        try:
            fleet.client().shell("true", inputs=tree / "package0" / "part0").result(60)  # Imports and scripts.
            for turn in ("first", "after an edit"):
                for name, contender in contenders.items():
                    figures |= {f"{name}, {turn}: {what}": value for what, value in contender().items()}
                with (tree / "package5" / "part100" / "module5000.py").open("a") as file:
                    file.write("# edited\n")
        finally:
            worker.stop()
    share = figures["taskqueue, after an edit: KiB sent"] / figures["taskqueue, first: KiB sent"]
    return figures | {"taskqueue, after an edit: % of the first's bytes": 100 * share}
