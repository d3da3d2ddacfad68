"""Sessions that end once their client has gone. Redis holds the deadline, so it outlives the client's process."""

from taskqueue.store.store import Store


async def attend(store: Store, session: str, *, lease: float, grace: float, default_policy: str) -> None:
    """Unless this is called again, the session ends `grace` seconds after the lease is found to have run out."""
    arguments = {"session": session, "grace": round(grace * 1000), "default_policy": default_policy}
    await store.run("attend", arguments | {"lease": round(lease * 1000)})


async def leave(store: Store, session: str, *, grace: float, default_policy: str) -> None:
    """The session ends in `grace` seconds, unless `attend` is called first."""
    await store.run("attend", {"session": session, "grace": round(grace * 1000), "default_policy": default_policy})
