"""Threads that each drive one client."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import h2.exceptions
import numpy as np

from harness import wait_until


class Actor:
    """Goes through its actions again and again, in a new order each time."""

    def __init__(self, seed, actions, pause_s=0):
        self.random = np.random.default_rng(seed)
        self.actions, self.pause_s, self.due = actions, pause_s, []
        self.done_count = 0

    def act(self, connect, stop):
        with closing(connect(self.random)) as client:
            try:
                while not (stop.wait(self.pause_s) or client.ledger.is_stopping):
                    self.due = self.due or list(self.random.permutation(self.actions))
                    self.due.pop()(client)
                    self.done_count += 1
            # h2 takes any frame after a GOAWAY for an error, though the protocol allows them.
            except (ConnectionError, grpc.RpcError, h2.exceptions.ProtocolError):
                if not client.ledger.is_stopping:
                    raise
            finally:
                stop.set()


def run_round(connect, actors, is_over, timeout_s):
    """`connect` makes a Client from a random generator. Actions that have begun are finished."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(actors)) as pool:
        running = [pool.submit(actor.act, connect, stop) for actor in actors]
        try:
            wait_until(lambda: stop.is_set() or is_over(), "the round to end", timeout_s)
        finally:
            stop.set()
            if failures := [error for each in running if (error := each.exception())]:
                raise BaseExceptionGroup("clients found faults", failures)
