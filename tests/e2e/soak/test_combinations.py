"""Drawn combinations of features, each on a server of its own and under the same rules."""

import itertools
import os
import random
import shutil
import time
from collections import Counter

import pytest

from . import features, trial
from .client import PATIENCE_S

SEEDS = [4, 26, 39, 250, 276]
MAIN_FEATURES = """http grpc on_demand swaps cache sequences streams ensembles calls rate_limit
timeouts cancellation shutdown""".split()
# `make soak` sets these.
SECONDS = float(os.environ.get("THALASSA_SOAK_SECONDS", "0"))
CHOSEN_SEEDS = [int(seed) for seed in os.environ.get("THALASSA_SOAK_SEEDS", "").split()]
CHOSEN_FEATURES = os.environ.get("THALASSA_SOAK_FEATURES", "").split()


def test_the_seeds_draw_every_feature_model_and_action_and_pair_the_main_features():
    drawn = [features.draw(seed) for seed in SEEDS]
    for needs in [
        *(each.name for each in features.FEATURES),
        *features.MODELS.values(),
        *(needs for _, needs in features.ACTIONS),
        *map(" ".join, itertools.combinations(MAIN_FEATURES, 2)),
    ]:
        assert any(each.has(needs) for each in drawn), f"add a seed that draws {needs}"


@pytest.mark.concurrency
@pytest.mark.timeout(5 * PATIENCE_S)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_combination(seed, tmp_path):
    trial.run(seed, features.draw(seed), tmp_path)


def many_seeds():
    """A seed does not fix how threads interleave, so chosen seeds are run again and again."""
    if not SECONDS:
        yield from CHOSEN_SEEDS or range(1, 31)
        return
    end = time.monotonic() + SECONDS
    seeds = (
        itertools.cycle(CHOSEN_SEEDS) if CHOSEN_SEEDS else itertools.count(random.getrandbits(30))
    )
    while time.monotonic() < end:
        yield next(seeds)


@pytest.mark.full
@pytest.mark.timeout(SECONDS + 10 * PATIENCE_S)
def test_many_combinations(tmp_path):
    events = Counter()
    for seed in many_seeds():
        combination = (
            features.Combination(CHOSEN_FEATURES) if CHOSEN_FEATURES else features.draw(seed)
        )
        print(f"seed {seed}: {combination}")
        events += trial.run(seed, combination, tmp_path / str(seed))
        events["combinations"] += 1
        shutil.rmtree(tmp_path / str(seed))
    for event, count in sorted(events.items()):
        print(f"{count:10,} {event}")
