"""The names that NumPy removed."""

import numpy as np
import pytest

from thalassa import numpy_aliases


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setitem(vars(np), "__getattr__", vars(np)["__getattr__"])
    warned = []
    numpy_aliases.install(warned.append)
    return warned


def run(source, file="/models/m/1/model.py"):
    return eval(compile(source, file, "eval"), {"np": np})


def test_an_alias_works_and_warns_once_with_its_place_and_fix(warnings):
    assert run("\n\nnp.float, np.float") == (float, float)
    (warning,) = warnings
    assert warning.startswith("/models/m/1/model.py:3: np.float ")
    assert warning.endswith("write float instead")


def test_each_alias_equals_the_fix_that_it_names(warnings):
    for name, fix in numpy_aliases._REPLACEMENTS.items():
        if name not in vars(np):
            assert repr(run(f"np.{name}")) == repr(run(fix))
    assert len(warnings) == len(numpy_aliases._REPLACEMENTS.keys() - vars(np).keys()) > 0


def test_libraries_and_probes_see_numpy_as_it_is(warnings):
    assert run("hasattr(np, 'float'), getattr(np, 'int', None)") == (False, None)
    with pytest.raises(AttributeError):
        run("np.float", "/env/lib/python3.12/site-packages/library.py")
    with pytest.raises(AttributeError):
        run("np.never_existed")
    assert run("np.polynomial.__name__") == "numpy.polynomial"
    assert warnings == []
