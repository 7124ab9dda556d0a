"""What the soak has done to the server, and so which answers and errors are right."""

import itertools
import math
import re
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from harness.protocols.encodings import Tensor

from .models import STAGES

# The only errors that each fault explains.
SYMPTOMS = {
    "kill": r"the Python worker of '{0}\w*' was ended by signal 9",
    "unload": r"'{0}' (has no available versions|version 1 is not at ready state)",
}
LOST_SEQUENCE = (
    r"of model '{0}' has ended, because the instance|to model '{0}' must specify the START flag"
)


@dataclass
class Job:
    """One request. The steps of a sequence share its `started`, `oldest` and `chosen`."""

    model: str
    id: str
    array: np.ndarray
    parameters: dict
    total: np.ndarray  # What the factors apply to: the array, or the sequence's sum.
    started: float
    oldest: dict  # For each stage, the index of the factor that was serving at the start.
    chosen: set = field(default_factory=set)  # The products that its answers have shown.

    def __str__(self):
        return f"request {self.id} to {self.model}, {self.array.shape}, {self.parameters}"


@dataclass
class Outcome:
    answers: list = field(default_factory=list)
    error: str | None = None


class Ledger:
    def __init__(self):
        self.events = Counter()
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._odd_numbers = itertools.count(3, 2)
        self._factors = defaultdict(list)
        self._serving = dict.fromkeys(STAGES, 0)
        self._faults = defaultdict(list)

    def count(self, event, times=1):
        with self._lock:
            self.events[event] += times

    def next_id(self):
        return next(self._ids)

    def next_factor(self, model):
        """From now on, answers may have this factor."""
        self._factors[model].append(factor := next(self._odd_numbers))
        return factor

    def loaded(self, model):
        """From now on, new requests must get the last factor."""
        self._serving[model] = len(self._factors[model]) - 1

    @contextmanager
    def fault(self, kind, model):
        """Requests that overlap the block may fail with the fault's symptom."""
        self._faults[kind, model].append(end := [math.inf])
        try:
            yield
        finally:
            end[0] = time.monotonic()

    def job(self, model, array, **parameters):
        oldest = {stage: self._serving[stage] for stage in STAGES[model]}
        return Job(model, str(self.next_id()), array, parameters, array, time.monotonic(), oldest)

    def judge(self, job, outcome, route):
        """Checks all that came for a request that was not abandoned."""
        self.check_answers(job, outcome.answers)
        if outcome.error is not None:
            self.count(f"errors: {self._explain(job, outcome.error)}")
            return
        assert not job.parameters.get("fail"), f"{job} did not fail"
        due = job.parameters.get("count", 1)
        assert len(outcome.answers) == due, f"{job} got {len(outcome.answers)} answers"
        self.count(f"answered by route: {route}")
        self.count(f"answered by model: {job.model}")

    def check_answers(self, job, answers):
        """A request, stream or sequence keeps to one version, which served while it lasted."""
        assert len(answers) <= job.parameters.get("count", 1), f"{job} got too many answers"
        factors = [self._factors[stage][oldest:] for stage, oldest in job.oldest.items()]
        products = {math.prod(each) for each in itertools.product(*factors)}
        for index, answer in enumerate(answers):
            assert answer.id == job.id, f"{job} got the answer to {answer.id}"
            total = (job.total + index).astype(np.int64)
            fitting = {
                product
                for product in job.chosen or products
                if answer.tensor == Tensor.of((total * product).astype(np.int32))
            }
            assert fitting, (
                f"answer {index} to {job} is {answer.tensor.shape} {answer.tensor.elements()[:4]}, "
                f"not {total.flat[:4]} times one of {job.chosen or products}"
            )
            job.chosen |= fitting

    def _explain(self, job, error):
        if job.parameters.get("fail") and "failing as asked" in error:
            return "asked for"
        for (kind, symptom), stage in itertools.product(SYMPTOMS.items(), STAGES[job.model]):
            ends = self._faults.get((kind, stage))
            if not ends or ends[-1][0] < job.started:
                continue
            if re.search(symptom.format(stage), error):
                return f"explained by {kind}"
            if kind == "kill" and re.search(LOST_SEQUENCE.format(stage), error):
                return "sequence lost with its worker"
        raise AssertionError(f"no fault explains the error of {job}: {error}")
