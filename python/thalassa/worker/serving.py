"""Runs batches through a model's `execute`."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Coroutine
from functools import cached_property
from time import monotonic_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import InferenceRequest, InferenceResponse, _runtime

from . import codec, protocol
from .link import Bulk, Link, Message
from .loading import describe_failure, describe_shared_failure, format_traceback
from .responder import Responder, ResponderGroup

if TYPE_CHECKING:
    from .coroutines import EventLoop

RELEASE_ALL = pb_utils.TRITONSERVER_REQUEST_RELEASE_ALL
RELEASE_RESCHEDULE = pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE


class Instance:
    def __init__(self, link: Link, model: Any, args: dict[str, str], concurrent: bool) -> None:
        config = json.loads(args["model_config"])
        self._link = link
        self._model = model
        self._name = args["model_instance_name"]
        self._model_name = args["model_name"]
        self._version = int(args["model_version"])
        self._all_outputs = [output["name"] for output in config["output"]]
        self._decoupled = bool(config.get("model_transaction_policy", {}).get("decoupled"))
        self._iterative = bool(config.get("sequence_batching", {}).get("iterative_sequence"))
        # By correlation id, so that a response sender which the model keeps serves every round.
        self._rescheduled: WeakValueDictionary[int | str, Responder] = WeakValueDictionary()
        self._concurrent = concurrent
        self._is_in_series = False  # Of prefetched requests, whose answers are read together.
        is_async = inspect.iscoroutinefunction(model.execute)
        if concurrent and not is_async:
            raise TypeError("MAX_CONCURRENT_REQUESTS needs `async def execute`; add one or drop it")
        self.is_synchronous = not is_async and not self._decoupled
        self.entered_ns = monotonic_ns()  # When `execute` was last called.
        self._may_reuse_arrays = not hasattr(model, "describe_to_server")
        self._group = ResponderGroup(link, self._model_name, self._decoupled)

    @cached_property
    def _loop(self) -> EventLoop:
        from .coroutines import EventLoop

        loop = EventLoop()
        self._group.pause_task = loop.pause_task
        return loop

    def call_hook(self, name: str, *arguments: Any) -> Any:
        """Calls an optional method of the model, and waits for it if it is a coroutine."""
        hook = getattr(self._model, name, None)
        result = hook(*arguments) if hook else None
        return self._loop.wait_for(result) if isinstance(result, CoroutineType) else result

    def is_ready(self) -> bool:
        try:
            return self.call_hook("is_ready") is True
        except BaseException as error:
            self._log_failure("is_ready", error)
            return False

    def execute_prefetched(self, batch: list[Message]) -> None:
        flags = self._link.flags
        self._is_in_series = True
        for request in batch:
            if flags[request[0]] & protocol.FLAG_CANCELLED:
                reason = f"the request was cancelled before model '{self._model_name}' ran it"
                reply = request[0], codec.write_error(protocol.CODE_CANCELLED, reason), True
                self._link.send((protocol.REPORT_RESPOND, (reply,), True, 0, 0))
            else:
                self.execute([request])
        self._is_in_series = False
        os.write(protocol.FD_WORK, b"!")

    def _resume(self, request: Message) -> Responder:
        slot, _, _, _, _, sequence, flags, *_ = request
        responder = self._rescheduled.pop(sequence, None)
        if responder is None or flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            return Responder(self._group, slot)
        responder.reopen(slot)
        return responder

    def _read_requests(
        self, responders: list[Responder], batch: list[Message]
    ) -> list[InferenceRequest]:
        """Fills the slots as `InferenceRequest._from_wire` does, at half the cost of calling it."""
        link, new, read_tensors = self._link, object.__new__, codec.read_tensors
        requests = []
        for responder, message in zip(responders, batch):
            request = new(InferenceRequest)
            (
                _,
                request._request_id,
                inputs,
                outputs,
                parameters,
                request._correlation_id,
                request._flags,
                request._timeout,
                request._trace,
            ) = message
            request._responder = responder
            request._inputs = read_tensors(link, inputs)
            request._output_names = outputs or self._all_outputs
            request._model_name = self._model_name
            request._model_version = self._version
            request._parameters = dict(parameters) if parameters else None
            request._release_flags = RELEASE_ALL
            requests.append(request)
        return requests

    def execute(self, batch: list[Message]) -> None:
        link, group = self._link, self._group
        if self._iterative:
            responders = [self._resume(request) for request in batch]
        else:
            responders = [Responder(group, request[0]) for request in batch]
        start_ns = monotonic_ns()
        try:
            requests = self._read_requests(responders, batch)
            if self._may_reuse_arrays:
                _runtime.copies_tensors = self._concurrent or len(batch) > 1
            self.entered_ns = start_ns = monotonic_ns()
            result = self._model.execute(requests[:])
            if not isinstance(result, CoroutineType):
                self._conclude(responders, requests, result, True, start_ns)
            elif self.is_synchronous:  # A plain function that hands back a coroutine.
                self._conclude(responders, requests, self._loop.wait_for(result), True, start_ns)
            else:
                self._loop.start(self._await(responders, requests, result, start_ns))
                if self._decoupled and not self._concurrent:
                    link.send((protocol.REPORT_RESPOND, (), True, 0, 0))
        except BaseException as error:
            self._fail(responders, error, True, start_ns)

    async def _await(
        self,
        responders: list[Responder],
        requests: list[InferenceRequest],
        coroutine: Coroutine[Any, Any, Any],
        start_ns: int,
    ) -> None:
        ends_batch = not self._decoupled and not self._concurrent
        try:
            self._conclude(responders, requests, await coroutine, ends_batch, start_ns)
        except BaseException as error:
            self._fail(responders, error, ends_batch, start_ns)

    def _check(self, requests: list[InferenceRequest], responses: Any) -> None:
        for request in requests:
            if request._release_flags == RELEASE_RESCHEDULE and not self._iterative:
                raise TypeError(
                    "rescheduling a request needs sequence_batching { iterative_sequence: true }"
                )
        if responses is None:
            return
        if self._decoupled:
            raise TypeError(
                "a decoupled model's execute must return None; send responses with "
                "request.get_response_sender()"
            )
        if not isinstance(responses, list):
            raise TypeError(f"execute must return a list, not {type(responses).__name__}")
        if len(responses) != len(requests):
            raise TypeError(
                f"execute returned {len(responses)} responses for {len(requests)} requests; "
                "return one for each, in order"
            )
        for request, response in zip(requests, responses) if self._iterative else ():
            if request._release_flags == RELEASE_RESCHEDULE and response is not None:
                raise TypeError(
                    "execute answered a request that it rescheduled; return None for it"
                )

    def _reschedule(
        self, responders: list[Responder], requests: list[InferenceRequest]
    ) -> list[Message]:
        """With the group's lock held. Returns the replies that hand those requests back."""
        replies: list[Message] = []
        for responder, request in zip(responders, requests):
            if request._release_flags == RELEASE_RESCHEDULE and not responder.closed:
                responder.closed = True
                self._rescheduled[request._correlation_id] = responder
                replies.append((responder.slot, None, None))
        return replies

    def _conclude(
        self,
        responders: list[Responder],
        requests: list[InferenceRequest],
        responses: Any,
        ends_batch: bool,
        start_ns: int,
    ) -> None:
        end_ns = monotonic_ns()
        self._check(requests, responses)
        bulk = Bulk()
        bodies = []
        for responder, response in zip(responders, responses or ()):
            if response is None:
                continue
            if not isinstance(response, InferenceResponse):
                raise TypeError(
                    f"execute returned a {type(response).__name__} in place of an InferenceResponse"
                )
            if not responder.closed:
                bodies.append((responder, codec.write_response(response, bulk)))
        with self._group.lock:
            replies: list[Message] = [(responder.slot, body, True) for responder, body in bodies]
            if self._iterative:
                replies += self._reschedule(responders, requests)
            if replies or ends_batch:
                report = protocol.REPORT_RESPOND, replies, ends_batch, start_ns, end_ns
                if ends_batch and not self._is_in_series:
                    self._link.answer(report, bulk)
                else:
                    self._link.send(report, bulk)
            for responder, _ in bodies:
                responder.closed = True

    def _log_failure(self, hook: str, error: BaseException) -> None:
        message = f"{hook} of '{self._name}' failed:\n{format_traceback(error)}"
        self._link.log(protocol.LOG_ERROR, message)

    def _fail(
        self, responders: list[Responder], error: BaseException, ends_batch: bool, start_ns: int
    ) -> None:
        if self._link.uplink and isinstance(error, SystemExit):  # In a child of `os.fork`.
            os._exit(error.code if isinstance(error.code, int) else error.code is not None)
        self._log_failure("execute", error)
        if self._link.uplink:
            os._exit(1)
        describe = describe_failure if len(responders) == 1 else describe_shared_failure
        body = codec.write_error(
            protocol.CODE_INTERNAL,
            f"Failed to process the request(s) for model '{self._name}', "
            f"message: {describe(error)}",
        )
        with self._group.lock:
            replies = [
                responder.close_with(body) for responder in responders if not responder.closed
            ]
            self._link.send(
                (protocol.REPORT_RESPOND, replies, ends_batch, start_ns, monotonic_ns())
            )

    def finalize(self) -> None:
        try:
            self.call_hook("finalize")
        except BaseException as error:
            self._log_failure("finalize", error)
