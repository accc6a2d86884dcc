import asyncio
import inspect
import time


def eventually(look, what, timeout=120):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + timeout
    while not (seen := look()):
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what}"
        time.sleep(0.2)
    return seen


async def until(look, what, timeout=120):
    deadline = time.monotonic() + timeout
    while True:
        seen = look()
        if seen := await seen if inspect.isawaitable(seen) else seen:
            return seen
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what}"
        await asyncio.sleep(0.1)
