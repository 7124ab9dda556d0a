"""No name in a config reaches outside the repository, though the file is there to be read."""

import pytest

from harness import tensor_config

INPUT = tensor_config("input", "INPUT0", "UINT8", [1])
OUTPUT = tensor_config("output", "OUTPUT0", "UINT8", [1])
IDENTITY = f'backend: "identity"\n{INPUT}'
VALUE = "data_type: TYPE_UINT8 dims: 1"
CONFIGS = {
    "label": IDENTITY + f'output {{ name: "OUTPUT0" {VALUE} label_filename: "@" }}',
    "warmup": f"""{IDENTITY}{OUTPUT} model_warmup {{ name: "w" batch_size: 1
        inputs {{ key: "INPUT0" value {{ {VALUE} input_data_file: "@" }} }} }}""",
    "state": f"""{IDENTITY}{OUTPUT} sequence_batching {{ state {{ input_name: "a" output_name: "b"
        {VALUE} initial_state {{ name: "s" {VALUE} data_file: "@" }} }} }}""",
    "model": f'backend: "python" default_model_filename: "@"\n{INPUT}{OUTPUT}',
    "gpu_model": f'{IDENTITY}{OUTPUT} cc_model_filenames {{ key: "9.0" value: "@" }}',
    "runtime": f'{IDENTITY}{OUTPUT} runtime: "@"',
    "backend": f'backend: "@"\n{INPUT}{OUTPUT}',
}
# A name is joined to the model's folder or to one inside it.
ESCAPES = {
    "absolute": "{outside}/bait.py",
    "from_the_top": "../../{outside.name}/bait.py",
    "from_inside": "../../../{outside.name}/bait.py",
    "winding": "1/.././../../{outside.name}/bait.py",
    "in_octal": r"\056\056/\056\056/{outside.name}/bait.py",
}


@pytest.fixture(scope="module")
def outside(module_repository):
    folder = module_repository.path.with_name(f"{module_repository.path.name}-outside")
    folder.mkdir()
    (folder / "bait.py").write_text(f"open('{folder}/ran', 'w')\n")
    return folder


@pytest.fixture(scope="module")
def index(module_serve, module_repository, outside):
    for field, config in CONFIGS.items():
        for way, name in ESCAPES.items():
            text = config.replace("@", name.format(outside=outside))
            module_repository.add(
                f"{field}_{way}", text, files={"warmup/a": "", "initial_state/a": ""}
            )
    linked = module_repository.add("linked", CONFIGS["label"].replace("@", "labels..txt"))
    (linked / "labels..txt").symlink_to(outside / "bait.py")
    server = module_serve(module_repository, "--exit-on-error=false")
    return {model["name"]: model for model in server.post("/v2/repository/index").ok()}


@pytest.mark.parametrize("field", CONFIGS)
def test_a_name_cannot_leave_its_folder(index, outside, field):
    for way in ESCAPES:
        reason = index[f"{field}_{way}"]["reason"]
        assert ("is a path" if field == "backend" else "leaves the model's folder") in reason
    assert not (outside / "ran").exists()


def test_the_operators_own_link_is_followed(index):
    assert index["linked"]["state"] == "READY"
