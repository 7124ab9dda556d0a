"""The event loop that a model's coroutines run on. Imported only by models that have some."""

from __future__ import annotations

import asyncio
import threading
import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

from .responder import LONGEST_SLEEP_S, Responder

T = TypeVar("T")

# A task that sends this often to a stalled client without awaiting is made to wait after all.
MOST_SENDS_WHILE_CONGESTED = 64


class EventLoop:
    """One lasting loop on a thread of its own.

    `send` is not a coroutine, and if it waited for a slow client every task would wait. So it
    returns, and the task that called it is held at its next `await` until the client catches up.
    """

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._create_task)
        self._stalled: list[Responder] = []  # Those that the running step of a task has sent to.
        self._in_step = False
        self._tasks: set[asyncio.Task[Any]] = set()  # The loop itself holds them only weakly.
        self._thread = threading.Thread(target=self._run, name="thalassa-loop", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.run_forever()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def create() -> None:
            task = self._loop.create_task(coroutine)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(create)

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def pause_task(self, responder: Responder) -> bool:
        if threading.current_thread() is not self._thread or not self._in_step:
            return False
        self._stalled.append(responder)
        return len(self._stalled) <= MOST_SENDS_WHILE_CONGESTED

    def _create_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        async def paced() -> Any:
            return await self._step_through(coroutine)

        options.pop("eager_start", None)
        task = asyncio.Task(paced(), loop=loop, **options)
        task.add_done_callback(lambda _: coroutine.close())  # It may never have been started.
        return task

    @types.coroutine
    def _step_through(self, coroutine: Any) -> Generator[Any, Any, Any]:
        error: BaseException | None = None
        while True:
            stalled = self._stalled = []
            self._in_step = True
            try:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
            except StopIteration as stop:
                return stop.value
            finally:
                self._in_step = False
                error = None
            try:
                yield awaited
                while any(responder.is_congested() for responder in stalled):
                    yield from asyncio.sleep(LONGEST_SLEEP_S).__await__()
            except BaseException as caught:
                error = caught
