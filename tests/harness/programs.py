"""Programs that tests need, from PATH or else installed once from conda-forge into the user's cache."""

import asyncio
import concurrent.futures
import functools
import shutil

import platformdirs
from filelock import FileLock


@functools.cache
def conda_program(package, program=None):
    import rattler

    program = program or package
    if found := shutil.which(program):
        return found
    cache = platformdirs.user_cache_path("taskqueue-tests", ensure_exists=True)
    prefix = cache / package

    async def install():
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    with FileLock(cache / "install.lock"):
        if not (prefix / "complete").exists():
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, install()).result()
            (prefix / "complete").touch()
    return str(prefix / "bin" / program)
