"""Python models as tutorials write them, from tests/tutorials, run unchanged."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from harness import serve_and_fail
from harness.models.tutorials import OUTPUTS, REQUEST, TUTORIALS

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    shutil.copytree(TUTORIALS / "models", module_repository, dirs_exist_ok=True)
    return module_serve(module_repository, "--gpu-fallback=cpu", env=NO_GPU)


def test_each_array_keeps_its_own_type_and_shape(server):
    for _ in range(4):
        answer = server.post("/v2/models/all_types/versions/1/infer", REQUEST).ok()
        assert answer == {"model_name": "all_types", "model_version": "1", "outputs": OUTPUTS}
    server.wait_for_log(r"model\.py.*np\.float|np\.float.*model\.py")
    server.wait_for_log(r"steps.*TYPE_INT16")
    declared = server.get("/v2/models/all_types").ok()["outputs"]
    assert declared[-1] == {"name": "steps", "datatype": "FP32", "shape": [-1, -1]}


def test_a_client_saves_the_picture(server, tmp_path):
    prompt, file = "a lighthouse at dusk", tmp_path / "picture.png"
    command = [sys.executable, TUTORIALS / "save_picture.py", server.http_address, prompt, file]
    subprocess.run(command, check=True)
    with Image.open(file) as picture:
        assert (picture.format, picture.mode, picture.size) == ("PNG", "RGB", (1024, 1024))
        assert picture.tobytes() == np.resize(bytearray(prompt, "ascii"), 3 << 20).tobytes()


def test_a_gpu_model_without_a_gpu_names_the_flag():
    assert (
        "--gpu-fallback=cpu" in serve_and_fail(TUTORIALS / "models/text_to_image", env=NO_GPU).log
    )
