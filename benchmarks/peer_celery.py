"""Plain Celery at its defaults, with Redis as broker and result backend."""

import os

from celery import Celery

from benchmarks.peer_task import run


def celery_app(url: str) -> Celery:
    app = Celery("peer", broker=url, backend=url, set_as_current=False)
    app.task(name="run", shared=False)(run)
    return app


app = celery_app(os.environ["BENCHMARK_URL"]) if "BENCHMARK_URL" in os.environ else None
