"""What has been done to the server, and so which answers and errors are right."""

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

from .models import KEEPERS, STAGES

# The only errors that each fault explains.
SYMPTOMS = {
    "kill": r"the Python worker of '{0}\w*' was ended by signal 9",
    "unload": r"'{0}' (has no available versions|version 1 is not at ready state)"
    r"|\('{0}'\): the model is not loaded",
}
LOST_SEQUENCE = r"of model '{0}' has ended, because|to model '{0}' must specify the START flag"
TIMED_OUT = r"Request timeout expired|timeout of the corresponding sequence has been expired"
STOPPING = r"the server is (stopping|shutting down)"


@dataclass
class Sequence:
    """What a client can know of a running sum."""

    total: np.ndarray  # Of the steps that are known to have run.
    doubtful: list = field(default_factory=list)  # Steps that may have run once, or may yet.
    factors: set = field(default_factory=set)  # Those of its model that fit every answer so far.
    may_have_ended: bool = False

    def totals(self):
        """Each sum that it may have, and the steps that would still be in doubt."""
        for ran in itertools.product([False, True], repeat=len(self.doubtful)):
            rest = [step for step, has in zip(self.doubtful, ran, strict=True) if not has]
            yield self.total + sum(itertools.compress(self.doubtful, ran)), rest


@dataclass
class Job:
    """One request. The steps of a sequence share its `started`, `oldest` and `sequence`."""

    model: str
    id: str
    array: np.ndarray
    parameters: dict
    started: float
    oldest: dict  # For each stage, the index of the factor that was serving at the start.
    sequence: Sequence | None = None
    has_short_deadline: bool = False

    def __str__(self):
        return f"request {self.id} to {self.model}, {self.array.shape}, {self.parameters}"


@dataclass
class Outcome:
    answers: list = field(default_factory=list)
    error: str | None = None
    is_retryable: bool = False
    is_cut_off: bool = False  # The error is the connection's or the stream's, not the request's.


def _fits(answer, array, factors):
    product = array.astype(np.int64) * (math.prod(factors) % 2**32)
    return answer.tensor == Tensor.of(product.astype(np.int32))


def _wrong(job, answer, array, choices):
    return (
        f"an answer to {job} is {answer.tensor.shape} {answer.tensor.elements()[:4]}, "
        f"not {array.flat[:4]} times one of {choices}"
    )


class Ledger:
    def __init__(self, excuses=None):
        """`excuses` names the errors that any request may get, and gives their patterns."""
        self.events = Counter()
        self.is_stopping = False
        self._excuses = excuses or {}
        self._never_ran = {}  # By model and request id, the error that says so.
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
        return Job(model, str(self.next_id()), array, parameters, time.monotonic(), oldest)

    def judge(self, job, outcome, route):
        """Checks all that came for a request that was not abandoned."""
        self.check_answers(job, outcome.answers)
        if outcome.error is not None:
            return self._judge_error(job, outcome)
        assert not job.parameters.get("fail"), f"{job} did not fail"
        due = job.parameters.get("count", 1)
        assert len(outcome.answers) == due, f"{job} got {len(outcome.answers)} answers"
        self.count(f"answered by route: {route}")
        self.count(f"answered by model: {job.model}")

    def abandon(self, job, how):
        self.count(f"abandoned: {how}")
        if job.sequence:
            job.sequence.doubtful.append(job.array)
            job.sequence.may_have_ended = True

    def check_answers(self, job, answers):
        """A request or stream keeps to one version of each stage, which served while it lasted."""
        assert len(answers) <= job.parameters.get("count", 1), f"{job} got too many answers"
        factors = [self._factors[stage][oldest:] for stage, oldest in job.oldest.items()]
        choices = list(itertools.product(*factors))
        for index, answer in enumerate(answers):
            assert answer.id == job.id, f"{job} got the answer to {answer.id}"
            if job.sequence:
                return self._check_step(job, answer, choices)
            fitting = [each for each in choices if _fits(answer, job.array + index, each)]
            assert fitting, _wrong(job, answer, job.array + index, choices)
            choices = fitting

    def _check_step(self, job, answer, choices):
        """The sum has each earlier answered step once, and no refused or later one."""
        sequence = job.sequence
        keeper = next(n for n, stage in enumerate(job.oldest) if stage in KEEPERS)
        if sequence.factors:
            choices = [each for each in choices if each[keeper] in sequence.factors]
        for total, doubtful in sequence.totals():
            if fitting := [each for each in choices if _fits(answer, total + job.array, each)]:
                sequence.total, sequence.doubtful = total + job.array, doubtful
                sequence.factors = {each[keeper] for each in fitting}
                return
        wrong = _wrong(job, answer, sequence.total + job.array, choices)
        raise AssertionError(f"a step ran twice, out of order or though refused: {wrong}")

    def check_journal(self, lines):
        """Each line is a Python model's name and the id of a request that it ran."""
        for line, count in Counter(lines).items():
            model, request = line.split()
            assert count == 1, f"{model} ran request {request} {count} times"
            error = self._never_ran.get((model, request))
            assert not error, f"{model} ran request {request}, whose client was told: {error}"

    def _judge_error(self, job, outcome):
        cause = self._explain(job, outcome)
        self.count(f"errors: {cause}")
        for stage in STAGES[job.model]:
            if cause == "shutdown" or (outcome.is_retryable and stage in KEEPERS):
                self._never_ran[stage, job.id] = outcome.error
        if job.sequence and not outcome.is_retryable:
            job.sequence.doubtful.append(job.array)
        if job.sequence and not job.sequence.factors:  # Unanswered so far, it may have no slot.
            job.sequence.may_have_ended = True

    def excuse_for(self, error):
        """The feature that is switched on and may cause this error, or None."""
        return next((name for name, text in self._excuses.items() if re.search(text, error)), None)

    def _explain(self, job, outcome):
        error = outcome.error
        if job.parameters.get("fail") and "failing as asked" in error:
            return "asked for"
        if job.parameters.get("timeout") and re.search(TIMED_OUT, error):
            return "timeout"
        if job.has_short_deadline and outcome.is_retryable and "is overloaded" in error:
            return "overload"
        if self.is_stopping and (outcome.is_cut_off or re.search(STOPPING, error)):
            return "shutdown"
        if name := self.excuse_for(error):
            return f"explained by {name}"
        for stage in {job.model, *STAGES[job.model]}:
            is_lost = job.sequence and re.search(LOST_SEQUENCE.format(stage), error)
            if is_lost and job.sequence.may_have_ended:
                return "sequence broken off"
            for kind, symptom in SYMPTOMS.items():
                ends = self._faults.get((kind, stage))
                if not ends or ends[-1][0] < job.started:
                    continue
                if re.search(symptom.format(stage), error):
                    return f"explained by {kind}"
                if is_lost:
                    return f"sequence lost by {kind}"
        raise AssertionError(f"nothing explains the error of {job}: {error}")
