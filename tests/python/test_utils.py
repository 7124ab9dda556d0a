"""triton_python_backend_utils in plain pytest, with no server."""

import ctypes
import json
import logging
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import TritonModelException as Refused
from triton_python_backend_utils import _dlpack

ROOT = Path(__file__).resolve().parents[2]
NUMERIC = ["bool", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def request(**options):
    defaults = {"inputs": [], "requested_output_names": [], "model_name": "other"}
    return pb_utils.InferenceRequest(**{**defaults, **options})


def test_importing_adds_nothing_heavy_to_numpy():
    script = (
        "import sys, numpy; before = set(sys.modules); import triton_python_backend_utils;"
        "print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "python", text=True)
    assert "triton_python_backend_utils" in added.split()
    assert not {"asyncio", "json", "logging", "numpy.typing"} & set(added.split())


@pytest.mark.parametrize(("number", "name"), list(enumerate(NUMERIC, 1)))
def test_each_numeric_type_shares_memory_through_numpy_and_dlpack(number, name):
    array = np.arange(6).reshape(2, 3).astype(name)
    tensor = pb_utils.Tensor("x", array)
    assert (tensor.name(), tensor.shape(), tensor.triton_dtype()) == ("x", [2, 3], number)
    assert pb_utils.triton_to_numpy_type(number) == array.dtype
    assert pb_utils.numpy_to_triton_type(array.dtype.type) == number
    views = [
        tensor.as_numpy(),
        np.from_dlpack(tensor),
        pb_utils.Tensor.from_dlpack("y", array).as_numpy(),
        pb_utils.Tensor.from_dlpack("y", tensor.to_dlpack()).as_numpy(),
    ]
    for view in views:
        np.testing.assert_array_equal(view, array, strict=True)
        assert np.shares_memory(view, array)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).reshape(2, 3).T,
        np.arange(6, dtype=">i4"),
        np.arange(6, dtype=np.longlong),
        np.array(3.5),
        np.zeros((0, 3)),
        np.frombuffer(b"\1\2\3", np.uint8),
        np.frombuffer(bytearray(range(9)), np.int32, offset=1),
    ],
    ids=["strided", "big-endian", "long-long", "scalar", "empty", "read-only", "unaligned"],
)
def test_awkward_arrays_become_plain_ones(array):
    tensor = pb_utils.Tensor("x", array)
    for plain in (tensor.as_numpy(), pb_utils.Tensor.from_dlpack("x", tensor).as_numpy()):
        assert plain.flags.c_contiguous and plain.dtype.isnative
        assert (plain.shape, plain.tolist()) == (array.shape, array.tolist())


def test_bf16_crosses_only_by_dlpack():
    bits = np.array([0x3F80, 0xC000], np.uint16)
    capsule = bits.__dlpack__()
    _dlpack.peek(capsule).code = 4
    tensor = pb_utils.Tensor.from_dlpack("x", capsule)
    assert (tensor.triton_dtype(), tensor._host_array().tolist()) == (14, bits.tolist())
    assert pb_utils.Tensor.from_dlpack("y", tensor).triton_dtype() == 14
    with pytest.raises(Refused, match="BF16.*DLPack"):
        tensor.as_numpy()


def test_dlpack_memory_lasts_exactly_as_long_as_its_views():
    array = np.arange(4.0)
    alive = weakref.ref(array)
    capsule = array.__dlpack__()
    view = pb_utils.Tensor.from_dlpack("x", capsule).as_numpy()[1:]
    with pytest.raises(Refused, match="consumed"):
        pb_utils.Tensor.from_dlpack("x", capsule)
    del array, capsule
    assert alive() is not None
    del view
    assert alive() is None


def test_a_cuda_tensor_is_copied_by_its_framework():
    class OnGpu:
        """Claims a CUDA device, and offers what a torch tensor does."""

        def __dlpack_device__(self):
            return (2, 1)

        def __dlpack__(self, stream=None):
            capsule = self.cpu().__dlpack__()
            _dlpack.peek(capsule).device_type = 2
            return capsule

        def cpu(self):
            return np.array([[1, 2]], np.int16)

    tensor = pb_utils.Tensor.from_dlpack("x", OnGpu())
    assert (tensor.is_cpu(), tensor.shape(), tensor.triton_dtype()) == (False, [1, 2], 7)
    assert tensor.__dlpack_device__() == (2, 1)
    assert tensor._host_array().tolist() == [[1, 2]]
    with pytest.raises(Refused, match="GPU"):
        tensor.as_numpy()


def test_the_dlpack_struct_has_the_size_that_the_header_gives():
    assert ctypes.sizeof(_dlpack.ManagedTensor) == 64


@pytest.mark.parametrize(
    ("array", "elements"),
    [
        (np.array([[b"a\0"], [b""]], object), [b"a\0", b""]),
        (np.array(["é", 7, None], object), ["é".encode(), b"7", b"None"]),
        (np.array([b"abc", b"a\0"], np.bytes_), [b"abc", b"a"]),
        (np.array([], object), []),
    ],
)
def test_bytes_on_the_wire(array, elements):
    assert pb_utils.Tensor("x", array).triton_dtype() == 13
    wire = pb_utils.serialize_byte_tensor(array)
    assert wire == b"".join(len(each).to_bytes(4, "little") + each for each in elements)
    read = pb_utils.deserialize_bytes_tensor(wire)
    assert (read.dtype, read.tolist()) == (object, elements)


def test_a_request_keeps_what_it_is_given():
    tensor = pb_utils.Tensor("x", np.ones(1))
    made = request(
        request_id="r",
        correlation_id="c",
        inputs=[tensor],
        requested_output_names=["b", "a"],
        timeout=np.int64(5),
        parameters={"text": np.str_("é"), "count": 3, "on": True},
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU),
    )
    made.set_flags(pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
    assert (made.request_id(), made.correlation_id()) == ("r", "c")
    assert (made.flags(), made.timeout(), made.is_cancelled()) == (2, 5, False)
    assert made.requested_output_names() == {"a", "b"}
    assert json.loads(made.parameters()) == {"text": "é", "count": 3, "on": True}
    assert [type(value) for value in made._parameters.values()] == [str, int, bool]
    assert pb_utils.get_input_tensor_by_name(made, "x") is tensor
    assert pb_utils.get_input_tensor_by_name(made, "y") is None


def test_error_codes_are_numbered_as_on_triton_in_the_c_headers_order():
    header = (ROOT / "include/thalassa/types.h").read_text()
    names = re.findall(r"THAL_(\w+)", re.search(r"enum thal_code \{(.*?)\}", header, re.S)[1])
    assert len(names) == 8
    for number, name in enumerate(names):
        assert pb_utils.TritonError("why", number).code() == getattr(pb_utils.TritonError, name)
    assert pb_utils.TritonError("why").code() == pb_utils.TritonError.INTERNAL


MISTAKES = [
    (lambda: pb_utils.Tensor("", np.ones(1)), Refused, "name cannot be empty"),
    (lambda: pb_utils.Tensor("x", [1]), TypeError, r"np.array\(x\)"),
    (lambda: pb_utils.Tensor("x", np.array(["a"])), Refused, r"astype\(object\)"),
    (lambda: pb_utils.Tensor("x", np.array([1j])), Refused, "complex128"),
    (lambda: pb_utils.Tensor("x", np.array([b"a"])).to_dlpack(), Refused, "BYTES"),
    (lambda: pb_utils.Tensor.from_dlpack("x", np.eye(2)[:, 0]), Refused, "not contiguous"),
    (lambda: pb_utils.Tensor.from_dlpack("x", np.array([1j])), Refused, "no Triton datatype"),
    (lambda: pb_utils.Tensor.from_dlpack("x", [1]), Refused, "not list"),
    (lambda: pb_utils.deserialize_bytes_tensor(b"\5\0\0\0ab"), Refused, "cut short"),
    (lambda: pb_utils.InferenceResponse([None]), Refused, "only pb_utils.Tensor"),
    (lambda: pb_utils.InferenceResponse(error="why"), TypeError, "TritonError"),
    (lambda: pb_utils.InferenceResponse(parameters={"p": 0.5}), Refused, "'p'.*not float"),
    (lambda: pb_utils.InferenceRequest(inputs=[]), TypeError, "model_name"),
    (lambda: request(parameters="{}"), Refused, "json.loads"),
    (lambda: request(parameters={"p": 2**63}), Refused, "64 bits"),
    (lambda: request(model_version="1"), TypeError, "model_version must be an int"),
    (lambda: request(timeout=-1), Refused, "timeout must be from 0"),
    (lambda: request().exec(), Refused, "thalassa.testing"),
    (lambda: request().async_exec(), Refused, "async def execute"),
    (lambda: request().get_response_sender(), Refused, "thalassa.testing"),
    (pb_utils.get_model_dir, Refused, "thalassa.testing"),
]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES)
def test_a_mistake_is_named(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()


def test_the_logger_falls_back_on_logging(caplog):
    caplog.set_level(logging.DEBUG)
    logger = pb_utils.Logger
    for write in (logger.log_error, logger.log_warn, logger.log_info, logger.log_verbose):
        write("100%s")
    logger.log("100%s", logger.WARNING)
    assert [record.levelno for record in caplog.records] == [40, 30, 20, 10, 30]
    assert set(caplog.messages) == {"100%s"}


def test_metrics_count_locally_and_keep_to_their_kind():
    kinds = pb_utils.MetricFamily
    counters, gauges, histograms = (
        kinds("m", "", kind) for kind in (kinds.COUNTER, kinds.GAUGE, kinds.HISTOGRAM)
    )
    counter, gauge, histogram = counters.Metric(), gauges.Metric(), histograms.Metric(buckets=[1])
    counter.increment(2)
    gauge.set(5)
    gauge.increment(-1.5)
    assert (counter.value(), gauge.value()) == (2, 3.5)
    for mistake, words in [
        (lambda: counter.increment(-1), "only grow"),
        (lambda: counter.set(1), "needs a GAUGE"),
        (lambda: gauge.observe(1), "needs a HISTOGRAM"),
        (histogram.value, "needs a COUNTER or a GAUGE"),
        (histograms.Metric, "needs buckets"),
        (lambda: histograms.Metric(buckets=[2, 1]), "must rise"),
        (lambda: gauges.Metric(buckets=[1]), "only a HISTOGRAM"),
    ]:
        with pytest.raises(Refused, match=words):
            mistake()
    del counters
    with pytest.raises(Refused, match="has been deleted"):
        counter.value()


@pytest.fixture
def config():
    partial = {"name": "A", "data_type": "TYPE_INVALID", "dims": [2], "optional": False}
    return pb_utils.ModelConfig(json.dumps({"name": "m", "max_batch_size": 4, "input": [partial]}))


def tensor_config(**fields):
    return {"name": "A", "data_type": "TYPE_FP32", "dims": [2], **fields}


def test_auto_complete_fills_gaps(config):
    config.add_input(tensor_config())
    config.add_output(tensor_config(name="B"))
    config.set_max_batch_size(8)
    config.set_dynamic_batching()
    config.set_model_transaction_policy({"decoupled": True})
    done = config.as_dict()
    assert (done["max_batch_size"], done["dynamic_batching"]) == (8, {})
    assert done["input"] == [tensor_config(optional=False)]
    assert pb_utils.get_output_config_by_name(done, "B") == tensor_config(name="B")
    assert pb_utils.get_input_config_by_name(done, "B") is None
    assert pb_utils.using_decoupled_model_transaction_policy(done)


def test_auto_complete_cannot_contradict_the_config(config):
    config.as_dict().update(sequence_batching={}, model_transaction_policy={"decoupled": False})
    for mistake, words in [
        (lambda: config.set_max_batch_size(2), "max_batch_size 2, but its config has 4"),
        (config.set_dynamic_batching, "sequence_batching"),
        (lambda: config.set_model_transaction_policy({"decoupled": True}), "decoupled True"),
        (lambda: config.add_input(tensor_config(dims=[3])), r"dims \[3\] for input 'A'"),
        (lambda: config.add_input(tensor_config(optional=True)), "optional True"),
        (lambda: config.add_output(tensor_config(optional=True)), "set 'optional' in config"),
        (lambda: config.add_input({"name": "C"}), "needs 'data_type'"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()


@pytest.mark.parametrize("size", [0, 3, 40_000])
@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.uint64, object])
def test_a_response_in_a_batch_keeps_a_copy_that_the_model_can_read_back(monkeypatch, dtype, size):
    monkeypatch.setattr(pb_utils._runtime, "copies_tensors", True)
    array = np.ones((1, size), dtype)
    response = pb_utils.InferenceResponse([pb_utils.Tensor("A", array)])
    array[:] = 0
    kept = pb_utils.get_output_tensor_by_name(response, "A").as_numpy()
    np.testing.assert_array_equal(kept, np.ones((1, size), dtype), strict=True)
    kept[:] = 0
    assert not response.output_tensors()[0].as_numpy().any()
    with pytest.raises(pb_utils.TritonModelException, match="must hold only"):
        pb_utils.InferenceResponse([None])
