"""What `thalassa optimize` learns of a source model, with NumPy functions as the models."""

import numpy as np
import pytest

from thalassa.optimize.examination import examine
from thalassa.optimize.samples import Tolerance, make_samples
from thalassa.optimize.source import Declared, Problem

TABLE = np.random.default_rng(5).normal(size=(23, 2))


class Function:
    def __init__(self, function):
        self.function = function

    def declare(self, given_count):
        return {f"x{n}": Declared() for n in range(given_count)}

    def run(self, inputs):
        with np.errstate(all="ignore"):
            return {"y": np.asarray(self.function(*inputs.values()))}


def examined(function, *given, rows=8):
    source = Function(function)
    return examine(source, make_samples(source, given), rows, Tolerance(1e-4, 1e-3), False)


def trims(pad):
    return lambda ids: TABLE[ids[:, : max(1, (ids != pad).sum(1).max())]].mean(1)


def test_integers_span_the_vocabulary_at_many_lengths_and_paddings():
    interface = examined(lambda ids: TABLE[ids].sum(1), "1x12:INT64")
    rows = [case.inputs["x0"][0] for case in interface.cases]
    assert set(np.concatenate(rows)) == set(range(23))
    assert {1, 6, 11, 12, 24, 1536} <= set(map(len, rows))
    assert len({len(np.trim_zeros(row, "b")) for row in rows if len(row) == 12}) > 2
    assert interface.max_batch_size == 8


@pytest.mark.parametrize(
    ("function", "sample"),
    [
        (trims(0), "1x12:INT64"),
        (trims(1), "1x12:INT64"),
        (trims(22), "1x12:INT64"),
        (lambda ids: ids - ids.min(), "1x3:INT32"),
        (lambda x: x * 1e-7 + x.mean(0) * 1e-9, "1x3"),
        (lambda x: x + np.arange(len(x))[:, None], "1x3"),
        (lambda x: x - x.mean(0), "1x3"),
        (lambda x: np.sort(x, 0), "1x3"),
        (lambda x: x / max(x.max(), 5), "1x3"),
        (lambda x: x - min(x.min(), 0), "1x3"),
        (lambda x: x + (x.mean() if len(x) == 8 else 0), "1x3"),
        (lambda x: x + (x.mean(0) if x.shape[1] > 100 else 0), "1x3"),
    ],
    ids="pad-0 pad-1 pad-last integers faint place mean order large negative full long".split(),
)
def test_a_model_whose_rows_mix_does_not_batch(function, sample, capsys):
    interface = examined(function, sample)
    assert interface.max_batch_size == 0
    assert "depends on the other rows" in capsys.readouterr().out
    assert interface.input_dims == {"x0": [-1, -1]}


def test_a_file_of_zeros_is_varied_too(tmp_path):
    np.save(tmp_path / "ids.npy", np.zeros((2, 12), np.int64))
    assert examined(trims(0), f"{tmp_path}/ids.npy").max_batch_size == 0


def test_the_batch_ends_where_the_model_s_does():
    assert examined(lambda x: x + np.zeros((5, 1))[: len(x)], "1x3").max_batch_size == 4


@pytest.mark.parametrize(
    ("function", "samples", "inputs", "output"),
    [
        (lambda x: x @ TABLE, ["1x23"], [[23]], [2]),
        (lambda x: x @ TABLE, ["1x5x23"], [[-1, 23]], [-1, 2]),
        (lambda a, b: np.stack([a, b], 2), ["1x5", "1x5:INT8"], [[-1], [-1]], [-1, 2]),
        (lambda x: x.reshape(-1, 6), ["1x2x3"], [[2, 3]], [6]),
        (lambda x: x[:, ::2] @ TABLE[:3], ["1x6"], [[6]], [2]),
    ],
    ids="fixed sequence tied more-rows pooled".split(),
)
def test_which_sizes_are_variable(function, samples, inputs, output):
    interface = examined(function, *samples)
    assert interface.max_batch_size
    assert [dims[1:] for dims in interface.input_dims.values()] == inputs
    assert interface.output_dims["y"][1:] == output


def test_invented_values_that_show_nothing_need_real_samples(tmp_path):
    def years(x):
        return np.where(abs(x - 2000) < 100, x / 7, 0)

    with pytest.raises(Problem, match="one answer to all invented values.*real values"):
        examined(years, "1x3:INT64")
    with pytest.raises(Problem, match="no varied values for x1.*real values"):
        examined(lambda x, kind: x + TABLE[:1][kind], "1x2", "1:INT64")
    np.save(tmp_path / "years.npy", np.array([[1999, 2020, 1800], [1950, 1, 2001]]))
    assert examined(years, f"{tmp_path}/years.npy").max_batch_size == 8
