"""`thalassa infer` against echoing models, with NumPy and Pillow as the references."""

import json
import re
import shutil
import socket

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from harness import ROOT, onnx_models, tensor_config
from harness.commands import run_tool
from harness.paths import THALASSA

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
ECHOES = {
    "rows": ("FP32", [2], 8),
    "tokens": ("INT32", [-1], 8),
    "cube": ("INT64", [-1, -1, -1], 0),
    "text": ("BYTES", [1], 8),
    "encoded": ("UINT8", [-1], 0),
    "nchw": ("FP32", [3, 4, 6], 2),
    "nhwc": ("UINT8", [-1, -1, 3], 0),
    "grey": ("FP16", [4, 6, 1], 0),
    "ambiguous": ("FP32", [3, 5, 3], 0),
}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    repository = module_repository
    for name, (datatype, dims, batch) in ECHOES.items():
        repository.add_identity(name, datatype=datatype, dims=dims, max_batch_size=batch)
    repository.add_onnx("sum", onnx_models.add_sub("FP32", (-1, 2)), versions=[3])
    repository.add(
        "stated",
        'backend: "identity"\n'
        + tensor_config("input", "INPUT0", "UINT8", [3, 1, 3], "format: FORMAT_NCHW")
        + tensor_config("output", "OUTPUT0", "UINT8", [3, 1, 3]),
    )
    repository.add(
        "colour",
        'backend: "identity" max_batch_size: 2\n'
        + tensor_config("input", "INPUT0", "FP32", [3, 1, 1], "format: FORMAT_NCHW")
        + tensor_config("output", "OUTPUT0", "FP32", [3, 1, 1], 'label_filename: "labels.txt"'),
        files={"labels.txt": "RED\nGREEN\nBLUE: DEEP\n"},
    )
    shutil.copytree(ROOT / "examples/models/iris", repository.path / "iris")
    return module_serve(repository)


class Tool:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def run(self, *arguments, protocol="http"):
        address = getattr(self.server, f"{protocol}_address")
        return run_tool("infer", "-u", address, "-i", protocol, *arguments, cwd=self.folder)

    def text(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def echo(self, *arguments, **options):
        output = json.loads(self.text("--json", *arguments, **options))["outputs"][0]
        return np.reshape(output["data"], output["shape"])

    def error(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr


@pytest.fixture
def tool(server, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return Tool(server, tmp_path)


def test_inline_values(tool, protocol):
    text = tool.text("sum", "INPUT1=-1,2,3,4", "[[5,5],[1,1]]", protocol=protocol)
    assert text == "OUTPUT0 FP32 [2,2]\n    4.0,7.0\n    4.0,5.0\n" + (
        "OUTPUT1 FP32 [2,2]\n    6.0,3.0\n    -2.0,-3.0\n"
    )
    answer = tool.text(
        "-m", "sum", "-x3", "1,2", "3,3", "-o", "OUTPUT1", "--json", protocol=protocol
    )
    assert json.loads(answer) == {
        "model_name": "sum",
        "model_version": "3",
        "outputs": [{"name": "OUTPUT1", "datatype": "FP32", "shape": [1, 2], "data": [-2, -1]}],
    }


def test_the_readme_line_with_classes(tool):
    text = tool.text("iris", "5.1,3.5,1.4,0.2", "-c", "1")
    assert re.fullmatch(r"Row 0:\n    0\.9\d+ \(0\) = setosa\n", text)


def test_text_and_bytes(tool, protocol):
    assert tool.text("text", "a=b, 中", protocol=protocol) == 'OUTPUT0 BYTES [1,1]\n    "a=b, 中"\n'
    assert tool.echo("text", '["a", "@b"]').tolist() == [["a"], ["@b"]]
    assert tool.echo("encoded", "a.png").tolist() == list((tool.folder / "a.png").read_bytes())
    assert "bytes that are not text" in tool.text("text", "@a.png", protocol=protocol)


def test_shapes_that_the_values_do_not_show(tool):
    assert "--shape INPUT0:DIMS" in tool.error("cube", "1,2,3,4")
    assert tool.echo("cube", "1,2,3,4", "--shape", "INPUT0:2,1,2").shape == (2, 1, 2)
    assert tool.echo("tokens", "1,2,3,4", "--shape", "INPUT0:2").shape == (2, 2)


@pytest.mark.parametrize(
    "document",
    [
        [[1, 2], [3, 4]],
        {"INPUT0": [[1, 2], [3, 4]]},
        {
            "inputs": [
                {"name": "INPUT0", "shape": [2, 2], "datatype": "INT32", "data": [1, 2, 3, 4]}
            ]
        },
    ],
)
def test_json_files(tool, document):
    (tool.folder / "a.json").write_text(json.dumps(document))
    assert tool.echo("tokens", "a.json").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", "u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split())
def test_npy_files_are_converted(tool, dtype):
    np.save(tool.folder / "a.npy", np.array([[1, 2], [3, 100]], dtype))
    assert tool.echo("rows", "a.npy").tolist() == [[1, 2], [3, 100]]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([2**40]), "INT32 takes integers from"),
        (np.array([0.5]), "element 0 is 0.5"),
        (np.array(["a"]), "give text in a .json file"),
        (np.ones((2, 3), np.int32).T, "ascontiguousarray"),
    ],
)
def test_npy_files_that_do_not_fit(tool, array, words):
    np.save(tool.folder / "a.npy", array)
    assert words in tool.error("tokens", "a.npy")


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [("NONE", PIXELS), ("INCEPTION", PIXELS / 127.5 - 1), ("VGG", PIXELS - [123, 117, 104])],
)
def test_scaling_and_the_dump(tool, scaling, expected):
    got = tool.echo("-m", "nchw", "-s", scaling, "-p", "dump", "a.png")
    np.testing.assert_allclose(got, expected.transpose(2, 0, 1)[None], atol=1e-6)
    np.testing.assert_array_equal(np.fromfile(tool.folder / "dump", "f4"), got.ravel().astype("f4"))


@pytest.mark.parametrize("name", ["RGB.jpg", "L.JPEG", "RGBA.png", "P.png", "L.png"])
def test_decoding_matches_pillow(tool, name):
    Image.fromarray(PIXELS).convert(name.split(".")[0]).save(tool.folder / name)
    with Image.open(tool.folder / name) as saved:
        np.testing.assert_allclose(tool.echo("nhwc", name), saved.convert("RGB"), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(tool, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = "camera", orientation
    Image.fromarray(PIXELS).save(tool.folder / "a.jpg", exif=exif)
    with Image.open(tool.folder / "a.jpg") as saved:
        np.testing.assert_allclose(
            tool.echo("nhwc", "a.jpg"), ImageOps.exif_transpose(saved), atol=1
        )


def test_stretching_and_grey_match_pillow(tool):
    picture = Image.fromarray(PIXELS)
    stretched = tool.echo("nhwc", "a.png", "--shape", "INPUT0:9,13,3")
    np.testing.assert_allclose(stretched, picture.resize((13, 9), Image.BILINEAR), atol=1)
    grey = tool.echo("grey", "a.png", "-s", "VGG")[..., 0] + 128
    np.testing.assert_allclose(grey, picture.convert("L"), atol=1)


def test_format_settles_an_ambiguous_shape(tool):
    Image.new("RGB", (2, 2), (1, 2, 3)).save(tool.folder / "flat.png")
    assert "FORMAT_NCHW" in tool.error("ambiguous", "flat.png")
    assert tool.echo("stated", "flat.png").tolist() == [[[1] * 3], [[2] * 3], [[3] * 3]]


def test_a_folder_as_image_client_prints_it(tool, server, protocol):
    folder = tool.folder / "pictures"
    folder.mkdir()
    (folder / "notes.txt").write_text("not a picture")
    for name, colour in {"c": (0, 1, 9), "a": (7, 1, 0), "b": (1, 8, 0)}.items():
        Image.new("RGB", (5, 5), colour).save(folder / f"{name}.png")
    link = tool.folder / "image_client"
    link.symlink_to(THALASSA)
    flags = ["-u", getattr(server, f"{protocol}_address"), "-i", protocol.upper(), "-b", 2]
    result = run_tool("-m", "colour", *flags, "pictures", program=link, cwd=tool.folder)
    assert result.stdout.splitlines() == [
        "Request 0, batch size 2",
        "Image 'pictures/a.png':",
        "    7.000000 (0) = RED",
        "Image 'pictures/b.png':",
        "    8.000000 (1) = GREEN",
        "Request 1, batch size 2",
        "Image 'pictures/c.png':",
        "    9.000000 (2) = BLUE: DEEP",
        "Image 'pictures/a.png':",
        "    7.000000 (0) = RED",
    ]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_damaged_picture(tool, name):
    path = tool.folder / name
    Image.fromarray(PIXELS).resize((64, 64)).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    assert f"{name}: cannot decode" in tool.error("nhwc", name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a model"),
        (["absent", "1"], "iris"),
        (["rows"], "Model 'rows' takes:\n  INPUT0 FP32 [-1,2]"),
        (["rows", "x=1,2"], "there is no input 'x'"),
        (["rows", "1", "2"], "1 value cannot fill"),
        (["rows", "1,2", "3,4"], "more arguments than inputs"),
        (["rows", "1,2", "INPUT0=1,2"], "given twice"),
        (["rows", "-1,2"], "write '[-1,2]'"),
        (["rows", "one,two"], "neither a file nor a list"),
        (["rows", "absent.npy"], "absent.npy"),
        (["rows", "1,2", "-b", "2"], "act on pictures"),
        (["rows", "1,2", "-o", "absent"], "absent"),
        (["rows", "1,2", "--shape", "INPUT0:3"], "does not match"),
        (["rows", "1,2", "--shape", "INPUT0:"], "is not a shape"),
        (["rows", "a.png"], "a picture needs channels"),
        (["nchw", "a.png", "-b", "3"], "max_batch_size of 2"),
        (["nhwc", "a.png", "-s", "VGG"], "remove -s"),
        (["nhwc", "a.png", "--shape", "INPUT0:99999,99999,3"], "more than 2 GiB"),
    ],
)
def test_mistakes_are_explained(tool, arguments, words):
    assert words in tool.error(*arguments)


def test_headers_carry_a_key(serve, tmp_path):
    key = "0123456789abcdef0123456789abcdef"
    (tmp_path / "keys").write_text(key)
    tool = Tool(serve(ROOT / "examples/models", f"--api-key-file={tmp_path}/keys"), tmp_path)
    assert "key" in tool.error("iris", "1,2,3,4")
    assert tool.echo("iris", "1,2,3,4", "-H", f"x-api-key:{key}").shape == (1, 3)


def test_a_server_that_is_down(protocol):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = run_tool("infer", "-u", address, "-i", protocol, "iris", "1")
    assert result.returncode == 1
    assert address in result.stderr


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help(flag):
    assert "-c 3 -s INCEPTION mug.jpg" in run_tool("infer", flag).stdout


def test_a_file_of_another_kind_is_known_to_be_a_file(server, tmp_path):
    (tmp_path / "rows.csv").write_text("1,2\n")
    result = run_tool("infer", "rows", tmp_path / "rows.csv", "-u", server.http_address)
    assert result.returncode == 1
    assert "rows.csv' is no .json, .npy, JPEG or PNG file; convert it" in result.stderr
