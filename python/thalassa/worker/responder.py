"""The server's end of one request, which the model's response sender drives."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import triton_python_backend_utils as pb_utils

from . import codec, protocol
from .link import Bulk, Link, Message

LONGEST_SLEEP_S = 0.02


class ResponderGroup:
    """What an instance's responders share."""

    def __init__(self, link: Link, model_name: str, decoupled: bool) -> None:
        self.link = link
        self.model_name = model_name
        self.decoupled = decoupled
        # Ensures that no message of a request follows its last, since the slot is then reused.
        self.lock = threading.Lock()
        # Returns True if the sender is a coroutine that will be paused in place of its thread.
        self.pause_task: Callable[[Responder], bool] = lambda responder: False
        self.warned_of_dropping = False


class Responder:
    __slots__ = ("__weakref__", "answered", "closed", "decoupled", "group", "slot")

    def __init__(self, group: ResponderGroup, slot: int) -> None:
        self.group = group
        self.slot = slot
        self.decoupled = group.decoupled
        self.closed = self.answered = False

    def is_cancelled(self) -> bool:
        return not self.closed and bool(self.group.link.flags[self.slot] & protocol.FLAG_CANCELLED)

    def is_congested(self) -> bool:
        return not self.closed and self.group.link.flags[self.slot] == protocol.FLAG_CONGESTED

    def send(self, response: pb_utils.InferenceResponse | None, final: bool) -> None:
        if self.group.link.uplink:
            raise pb_utils.TritonModelException(
                "a forked child cannot answer a request; hand its result to the parent to send"
            )
        bulk = Bulk()
        body = None if response is None else codec.write_response(response, bulk)
        if body and self.decoupled and self.is_congested() and not self.group.pause_task(self):
            sleep_s = 0.001
            while self.is_congested():
                time.sleep(sleep_s)
                sleep_s = min(2 * sleep_s, LONGEST_SLEEP_S)
        with self.group.lock:
            if self.closed:
                raise pb_utils.TritonModelException("the response sender has been closed")
            reply = self.slot, body, bool(final)
            self.group.link.send((protocol.REPORT_RESPOND, (reply,), False, 0, 0), bulk)
            self.answered |= body is not None
            self.closed = bool(final)

    def close_with(self, body: Message | None) -> Message:
        """Returns the last reply, for the caller to send."""
        self.closed = True
        return self.slot, body, True

    def reopen(self, slot: int) -> None:
        """Reuses this responder for a rescheduled request that has come again."""
        with self.group.lock:
            self.slot = slot
            self.closed = False

    def __del__(self) -> None:
        """Nobody can answer this request any more, so its client must not be left waiting."""
        if self.closed:
            return
        group = self.group
        fix = (
            "send flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL when it is done"
            if self.decoupled or self.answered
            else "execute must return a list with one InferenceResponse for each request"
        )
        message = f"model '{group.model_name}' dropped a request without ending it; {fix}"
        body = None if self.answered else codec.write_error(protocol.CODE_INTERNAL, message)
        group.link.send_later((protocol.REPORT_RESPOND, (self.close_with(body),), False, 0, 0))
        if not group.warned_of_dropping:
            group.warned_of_dropping = True
            group.link.send_later((protocol.REPORT_LOG, protocol.LOG_WARNING, message))
