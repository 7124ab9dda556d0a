"""Our own declarations of the frameworks' C functions, against their makers' headers."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness import DEPS, ROOT

SAME_TYPE = """
#define SAME(result, name, parameters) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
#define EQUAL(ours, theirs) _Static_assert((int)ours == (int)theirs, #ours);
"""
OPENVINO_LAYOUTS = """
#include "openvino/api.h"
#include <stdio.h>
#define SHOW(T, a, b) printf("%zu %zu %zu\\n", sizeof(T), offsetof(T, a), offsetof(T, b))
int main(void)
{
    SHOW(ov_shape_t, rank, dims);
    SHOW(ov_dimension_t, min, max);
    SHOW(ov_partial_shape_t, rank, dims);
    SHOW(ov_profiling_info_t, status, node_type);
    SHOW(ov_profiling_info_list_t, profiling_infos, size);
    printf("%zu %zu\\n", sizeof(ov_status_e), sizeof(ov_element_type_e));
}
"""


def compile_and_run(source, include, folder):
    (folder / "check.c").write_text(source)
    command = [DEPS / "bin/gcc", "-I", ROOT / "backends", "-isystem", include, "check.c"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output(folder / "a.out")


def test_openvino(tmp_path):
    include = Path(sysconfig.get_path("purelib")) / "openvino/include"
    types = "INVALID_C_PARAM BOOLEAN BF16 F16 F32 F64 I8 I16 I32 I64 U8 U16 U32 U64".split()
    checks = "OPENVINO_FUNCTIONS(SAME) OPENVINO_NEWER_FUNCTIONS(SAME)\n"
    checks += "".join(f"EQUAL(OPENVINO_{name}, {name})\n" for name in types)
    theirs = f"#include <openvino/c/openvino.h>\n{OPENVINO_LAYOUTS}{SAME_TYPE}{checks}"
    ours = compile_and_run(OPENVINO_LAYOUTS, include, tmp_path)
    assert ours == compile_and_run(theirs, include, tmp_path)


@pytest.mark.full
def test_xgboost_and_lightgbm(tmp_path):
    source = f"""
        #include <xgboost/c_api.h>
        #include <LightGBM/c_api.h>
        #include "fil/api.h"
        {SAME_TYPE}
        XGBOOST_FUNCTIONS(SAME) LIGHTGBM_FUNCTIONS(SAME)
        EQUAL(LIGHTGBM_FLOAT32, C_API_DTYPE_FLOAT32)
        EQUAL(LIGHTGBM_PREDICT_NORMAL, C_API_PREDICT_NORMAL)
        EQUAL(LIGHTGBM_PREDICT_CONTRIB, C_API_PREDICT_CONTRIB)
        int main(void) {{}}
    """
    compile_and_run(source, DEPS / "envs/trees/include", tmp_path)
