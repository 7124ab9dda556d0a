"""What we declare of NVIDIA's interfaces, against NVIDIA's own headers and Python bindings."""

import ctypes
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.gpus import MOCKS, compile_c, make_library

pytestmark = pytest.mark.full

# Compatible function types have the same result and parameter types, or enums as wide.
SAME_TYPE = """
#define CHECK(symbol, ...) _Static_assert( \\
    __builtin_types_compatible_p(__typeof__(symbol), unsigned(__VA_ARGS__)), #symbol);
"""


def folder_of(package):
    spec = importlib.util.find_spec(package)
    assert spec, f"{package} is missing; run `make deps-nvidia`"
    return Path(spec.submodule_search_locations[0])


def check(package, source):
    compile_c(SAME_TYPE + source, "-fsyntax-only", "-I", folder_of(package) / "include", "-I", ROOT)


def test_the_servers_cuda_calls():
    header = (ROOT / "src/device/cuda_driver.h").read_text()
    constants = re.findall(r"THAL_(\w+) = ", header)
    assert constants
    check(
        "nvidia.cuda_runtime",
        '#include <cuda.h>\n#include "src/device/cuda_driver.h"\nTHAL_CUDA_CALLS(CHECK)\n'
        + "THAL_CUDA_MEMORY_CALLS(CHECK)\n"
        + "".join(f'_Static_assert((int)THAL_{name} == {name}, "");' for name in constants)
        + '_Static_assert(sizeof(CUuuid) == 16, "");',
    )


def test_a_wrong_declaration_is_caught():
    with pytest.raises(AssertionError, match="static assertion failed"):
        check("nvidia.cuda_runtime", "#include <cuda.h>\nCHECK(cuDeviceGet, long *, int)")


def test_the_servers_nvml_calls():
    source = '#include <stddef.h>\n#include <nvml.h>\n#include "src/device/nvml_library.h"\n'
    for ours, theirs, fields in [
        ("thal_nvml_utilization", "nvmlUtilization_t", "gpu memory"),
        ("thal_nvml_memory", "nvmlMemory_t", "total free used"),
    ]:
        for measure in ["sizeof({})", *(f"offsetof({{}}, {field})" for field in fields.split())]:
            source += f'_Static_assert({measure.format(ours)} == {measure.format(theirs)}, "");\n'
        source += f"#define {ours} {theirs}\n"
    check("nvidia.nvml_dev", source + "THAL_NVML_CALLS(CHECK)")


def test_the_tensorrt_backends_cuda_calls():
    from backends.tensorrt import cuda_driver

    names = {
        ctypes.c_int: "int",
        ctypes.c_uint: "unsigned",
        ctypes.c_ulonglong: "uint64_t",
        ctypes.c_size_t: "uint64_t",
        ctypes.c_char_p: "void *",
        ctypes.c_void_p: "void *",
    }
    # ctypes tells neither handles nor 64-bit integers apart, so sizes and kinds are compared.
    header = (folder_of("nvidia.cuda_runtime") / "include/cuda.h").read_text()
    source = "#include <cuda.h>\n#define KIND(x) (sizeof(x) * 100 + __builtin_classify_type(x))\n"
    for index, (symbol, ours) in enumerate(cuda_driver.CALLS.items()):
        theirs = re.search(
            rf"^CUresult CUDAAPI {symbol.removesuffix('_v2')}\((.*)\);", header, re.M
        )
        source += f"void check{index}({theirs[1]}) {{ (void){symbol};"
        for mine, parameter in zip(ours, re.findall(r"(\w+)(?:,|$)", theirs[1]), strict=True):
            if mine not in names:
                mine, parameter = mine._type_, f"*{parameter}"
            source += f'_Static_assert(KIND({parameter}) == KIND(({names[mine]})0), "{symbol}");'
        source += "}\n"
    flag = cuda_driver.CU_STREAM_NON_BLOCKING
    check("nvidia.cuda_runtime", f'{source}_Static_assert(CU_STREAM_NON_BLOCKING == {flag}, "");')


COMPARE_BINDINGS = r"""
import enum, inspect, re, runpy, sys
import tensorrt as real

def compare(mock, real):
    for name, member in mock.items():
        if name.startswith("_") or inspect.ismodule(member) or member is enum.Enum:
            continue
        theirs = getattr(real, name)
        if inspect.isclass(member):
            compare(getattr(member, "__members__", vars(member)), theirs)
        elif inspect.isfunction(member):
            overloads = re.findall(rf"{name}\((.*)\) ->", theirs.__doc__)
            names = [re.findall(r"(?:^|, )(\w+):", each) for each in overloads]
            assert list(inspect.signature(member).parameters) in names, (name, overloads)
        print(name)

compare(runpy.run_path(sys.argv[1]), real)

# The real bindings call back into these, and their documentation is all that tells how.
sys.modules["tensorrt"] = real
from backends.tensorrt import plan_file, plan_runner
for name in ("reallocate_output", "reallocate_output_async", "notify_shape"):
    parameters = ", ".join(inspect.signature(getattr(plan_runner.LateOutput, name)).parameters)
    assert f"def {name}({parameters})" in real.IOutputAllocator.__doc__, name
plan_runner.LateOutput(None)
assert set(plan_file.TYPES) <= set(real.DataType.__members__)
assert tuple(real.Dims([2, -1])) == (2, -1)
log = plan_file.Log()
real.ILogger.log(log, real.ILogger.Severity.ERROR, "heard")
assert log.take_errors() == "heard"
real.init_libnvinfer_plugins(log, "")
"""


def test_the_mock_tensorrt_is_a_part_of_the_real_one(tmp_path):
    """The bindings import without a GPU once empty libraries replace TensorRT's own."""
    bindings = folder_of("tensorrt_bindings")
    symbols = re.findall(
        rb"\0(create\w+_INTERNAL|get\w*PluginRegistry|getNvOnnxParserVersion|initLibNvInferPlugins)(?=\0)",
        (bindings / "tensorrt.so").read_bytes(),
    )
    functions = "".join(f"long {name.decode()}(void) {{ return 0; }}" for name in set(symbols))
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        make_library(tmp_path / f"lib{name}.so.10", functions)
    result = subprocess.run(
        [sys.executable, "-c", COMPARE_BINDINGS, ROOT / "tests/mocks/tensorrt.py"],
        env={
            "LD_LIBRARY_PATH": f"{tmp_path}:{MOCKS}",
            "PYTHONPATH": f"{bindings}:{ROOT}:{ROOT / 'python'}",
        },
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, result.stderr
    assert "execute_async_v3" in result.stdout.split()
