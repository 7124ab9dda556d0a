"""A made-up machine with GPUs, from the libraries in tests/mocks."""

from .paths import BUILD

MOCKS = BUILD / "tests/mocks"


def machine(*capabilities, visible=None, **variables):
    """The `env` of a server that sees a GPU for each compute capability, such as "8.6"."""
    assert (MOCKS / "libcuda.so.1").exists(), "run make build-tests"
    every = ",".join(map(str, range(len(capabilities))))
    return {
        "LD_LIBRARY_PATH": str(MOCKS),
        "MOCK_GPUS": ",".join(capabilities),
        "CUDA_VISIBLE_DEVICES": every if visible is None else visible,
        **variables,
    }


def uuid(physical):
    return "GPU-" + "-".join(f"{0xA0 + physical:02x}" * size for size in (4, 2, 2, 2, 6))


def groups(server, model):
    """Kind, count and GPUs of each instance group."""
    config = server.get(f"/v2/models/{model}/config").ok()
    return [(each["kind"], each["count"], each["gpus"]) for each in config["instance_group"]]
