"""examples/text_to_image draws what diffusers draws, given a tiny pipeline with random weights."""

import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from harness import infer
from harness.examples import REFERENCES, copy_example, full_python, output_of

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

PROMPT = "a lighthouse, watercolour"
SEED = 7
STEPS = 2


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    output_of(full_python(), REFERENCES / "tiny_pipeline.py", folder, PROMPT, str(SEED), str(STEPS))
    return folder


@pytest.fixture(scope="module")
def expected(pipeline):
    with Image.open(pipeline / "expected.png") as image:
        return np.asarray(image)


@pytest.fixture(scope="module")
def example(tmp_path_factory, pipeline):
    folder = copy_example("text_to_image", tmp_path_factory.mktemp("example"))
    config = folder / "models/text_to_image/config.pbtxt"
    edit(config, "stabilityai/stable-diffusion-xl-base-1.0", str(pipeline))
    edit(config, '"30"', f'"{STEPS}"')
    return folder


@pytest.fixture(scope="module")
def server(module_serve, example):
    return module_serve(example / "models", "--python", full_python(), "--gpu-fallback=cpu")


def draw(example, server, path, *options):
    """The pixels of the file that the example's client saves."""
    command = [sys.executable, example / "draw.py", "--url", server.grpc_address]
    output_of(*command, PROMPT, "--output", path, *options)
    with Image.open(path) as image:
        assert (image.format, image.mode, image.size) == ("PNG", "RGB", (1024, 1024))
        return np.asarray(image)


def same_picture(first, second):
    return first.shape == second.shape and np.abs(first.astype(int) - second).max() <= 1


def test_the_client_saves_what_diffusers_draws(example, server, expected, tmp_path):
    assert same_picture(draw(example, server, tmp_path / "a.png", f"--seed={SEED}"), expected)


def test_no_seed_gives_another_picture(example, server, expected, tmp_path):
    assert not same_picture(draw(example, server, tmp_path / "a.png"), expected)


@pytest.mark.parametrize(
    ("phrases", "same"), [(["a lighthouse", "watercolour"], True), (["a zebra"], False)]
)
def test_the_prompt_is_its_phrases_joined(server, expected, phrases, same):
    inputs = {"prompt": np.array([phrases], dtype=object), "seed": np.array([SEED], np.int64)}
    image = infer(server.http_client(), "text_to_image", inputs)["image"]
    assert same_picture(image, expected) == same


def test_uint8_passes_where_the_config_declares_fp32(serve, example, expected, tmp_path):
    """Tutorials declare this model's output so, and Triton lets it pass."""
    models = shutil.copytree(example / "models", tmp_path / "models")
    config = models / "text_to_image/config.pbtxt"
    edit(config, "TYPE_UINT8 dims: [-1, -1, 3]", "TYPE_FP32 dims: [-1, -1, -1]")
    server = serve(models, "--python", full_python(), "--gpu-fallback=cpu")
    assert same_picture(draw(example, server, tmp_path / "a.png", f"--seed={SEED}"), expected)
    assert "TYPE_UINT8" in server.log
