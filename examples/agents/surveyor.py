"""A function agent that needs no model: it ranks the Python functions under a folder by their branches.

The prompt is the folder. While it runs, steer it with `skip NAME` (leave out files and folders of
that name), `top N` (the length of the ranking) or `stop` (answer with what it has).
"""

import ast
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from taskqueue import AgentContext

BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.BoolOp, ast.comprehension, ast.match_case)
NEVER_READ = {"site-packages", "node_modules", "__pycache__"}
FILES_PER_CHECKPOINT = 50

warnings.filterwarnings("ignore", module="<unknown>")  # The parser's remarks on other people's code.


@dataclass
class Survey:
    top: int = 5
    skipped: list[str] = field(default_factory=list)
    stopped: bool = False
    worst: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    """For each file read: the branches, line and name of its most tangled functions."""

    def wants(self, file: str) -> bool:
        return not set(self.skipped) & set(Path(file).parts)

    def obey(self, message: str) -> str:
        match message.split():
            case ["skip", name]:
                self.skipped.append(name)
                return f"Leaving out {name}."
            case ["top", count] if count.isdecimal() and 0 < int(count) <= 20:
                self.top = int(count)
                return f"Ranking the top {count}."
            case ["stop"]:
                self.stopped = True
                return "Stopping early."
        return "I understand 'skip NAME', 'top N' (up to 20) and 'stop'."


async def survey(context: AgentContext) -> dict[str, object]:
    root = context.folder / context.prompt.splitlines()[0].strip()
    if not root.is_dir():
        raise NotADirectoryError(f"The prompt must name a folder, and {root} is not one.")
    files = python_files(root)
    state = Survey(**(context.checkpoint or {}) | {"stopped": False})
    context.write(f"Surveying {len(files)} files under {root}\n")

    for done, file in enumerate(files, 1):
        for message in await context.steering():
            context.write(f"{state.obey(message)}\n")
        if state.stopped:
            break
        if state.wants(file) and file not in state.worst:
            state.worst[file] = found = most_tangled(root / file)
            if found:
                context.write(f"{file}: {found[0][2]} has {found[0][0]} branches\n")
            if len(state.worst) % FILES_PER_CHECKPOINT == 0:
                await context.save_checkpoint(state)
        context.report_progress(done, len(files))

    await context.save_checkpoint(state)
    read = [file for file in state.worst if state.wants(file)]
    ranking = sorted(((*each, file) for file in read for each in state.worst[file]), reverse=True)[: state.top]
    return {
        "files_read": len(read),
        "skipped": state.skipped,
        "stopped_early": state.stopped,
        "most_tangled": [
            {"function": name, "where": f"{file}:{line}", "branches": branches}
            for branches, line, name, file in ranking
        ],
    }


def python_files(root: Path) -> list[str]:
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in NEVER_READ and not name.startswith(".")]
        found += [os.path.relpath(os.path.join(folder, name), root) for name in names if name.endswith(".py")]
    return sorted(found)


def most_tangled(file: Path) -> list[tuple[int, int, str]]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    scored = [
        (sum(isinstance(node, BRANCHES) for node in ast.walk(each)), each.lineno, each.name) for each in functions
    ]
    return sorted(scored, reverse=True)[:20]
