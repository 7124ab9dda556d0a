"""The models of tests/tutorials. Triton runs them only without `np.float` and KIND_GPU."""

import hashlib

import pytest

from harness.models.tutorials import OUTPUTS, REQUEST, TUTORIALS

from . import differences
from .questions import Failure, binary_infer, field, post, strings

pytestmark = pytest.mark.full


def add_models(repository):
    def add(source, name, old, new):
        folder = TUTORIALS / "models" / source
        config, code = (
            (folder / file).read_text().replace(source, name).replace(old, new)
            for file in ("config.pbtxt", "1/model.py")
        )
        repository.add(name, config, version_files={"model.py": code})

    add("all_types", "all_types", "", "")
    add("all_types", "modern_types", "np.float", "np.float64")
    add("text_to_image", "text_to_image", "KIND_GPU", "KIND_CPU")


def outputs_of(model):
    return field(post(f"/v2/models/{model}/versions/1/infer", REQUEST), "outputs")


def test_arrays_unlike_the_config(pair):
    assert pair.agree(outputs_of("modern_types")) == OUTPUTS


def test_removed_numpy_aliases(pair):
    question = outputs_of("all_types")
    pair.differ(differences.NUMPY_ALIASES, question, triton=Failure(500), thalassa=OUTPUTS)


def test_a_picture(pair):
    def digested(answer):
        return answer | {"binary": hashlib.sha256(answer["binary"]).hexdigest()}

    question = binary_infer("text_to_image", {"prompt": strings(["a lighthouse"])})
    assert pair.agree(field(question, digested))["outputs"][0]["shape"] == [1024, 1024, 3]
