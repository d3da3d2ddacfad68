"""The tools that a model uses to run background work."""

from taskqueue.tools.answers import Answer
from taskqueue.tools.toolbox import AsyncTools, Tools

__all__ = ["Answer", "AsyncTools", "Tools"]
