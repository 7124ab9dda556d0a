"""The server's end of one request, which the model's response sender drives."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import triton_python_backend_utils as pb_utils

from . import codec, protocol
from .link import Bulk, Link, Message

LONGEST_NAP_S = 0.02


class Outlet:
    """What an instance's exchanges share."""

    def __init__(self, link: Link, model_name: str, decoupled: bool) -> None:
        self.link = link
        self.model_name = model_name
        self.decoupled = decoupled
        # Orders a request's last message with its others, since its slot is then reused.
        self.lock = threading.Lock()
        # Returns True if the sender is a coroutine that will be paused in place of its thread.
        self.pause_task: Callable[[Exchange], bool] = lambda exchange: False
        self.warned_of_dropping = False


class Exchange:
    __slots__ = ("__weakref__", "answered", "closed", "decoupled", "outlet", "slot")

    def __init__(self, outlet: Outlet, slot: int) -> None:
        self.outlet = outlet
        self.slot = slot
        self.decoupled = outlet.decoupled
        self.closed = self.answered = False

    def is_cancelled(self) -> bool:
        return not self.closed and bool(self.outlet.link.flags[self.slot] & protocol.FLAG_CANCELLED)

    def is_congested(self) -> bool:
        return not self.closed and self.outlet.link.flags[self.slot] == protocol.FLAG_CONGESTED

    def send(self, response: pb_utils.InferenceResponse | None, final: bool) -> None:
        bulk = Bulk()
        body = None if response is None else codec.write_response(response, bulk)
        if body and self.is_congested() and not self.outlet.pause_task(self):
            nap_s = 0.001
            while self.is_congested():
                time.sleep(nap_s)
                nap_s = min(2 * nap_s, LONGEST_NAP_S)
        with self.outlet.lock:
            if self.closed:
                raise pb_utils.TritonModelException("the response sender has been closed")
            reply = self.slot, body, bool(final)
            self.outlet.link.send((protocol.REPORT_RESPOND, (reply,), False, 0, 0), bulk)
            self.answered |= body is not None
            self.closed = bool(final)

    def close_with(self, body: Message | None) -> Message:
        """Returns the last reply, for the caller to send."""
        self.closed = True
        return self.slot, body, True

    def reopen(self, slot: int) -> None:
        """Its request was rescheduled, and has come again."""
        with self.outlet.lock:
            self.slot = slot
            self.closed = False

    def __del__(self) -> None:
        """Nobody can answer this request any more, so its client must not be left waiting."""
        if self.closed:
            return
        outlet = self.outlet
        fix = (
            "send flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL when it is done"
            if self.decoupled or self.answered
            else "execute must return a list with one InferenceResponse for each request"
        )
        message = f"model '{outlet.model_name}' dropped a request without ending it; {fix}"
        body = None if self.answered else codec.write_error(protocol.CODE_INTERNAL, message)
        outlet.link.send_later((protocol.REPORT_RESPOND, (self.close_with(body),), False, 0, 0))
        if not outlet.warned_of_dropping:
            outlet.warned_of_dropping = True
            outlet.link.send_later((protocol.REPORT_LOG, protocol.LOG_WARNING, message))
