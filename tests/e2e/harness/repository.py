"""Writes model repositories."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx

# A path is copied; the rest is written.
Content = str | bytes | Path | onnx.ModelProto


def tensor_config(kind: str, name: str, datatype: str, dims: Sequence[int], extra: str = "") -> str:
    """One `input` or `output` of a config. The datatype is spelled as in FP32 or BYTES."""
    data_type = "TYPE_" + datatype.removeprefix("TYPE_").replace("BYTES", "STRING")
    return f'{kind} [{{ name: "{name}" data_type: {data_type} dims: {list(dims)} {extra} }}]\n'


class Repository:
    """A folder of models. Pass it to a server as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def write(self, relative_path: str, content: Content) -> Path:
        path = self.path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        elif isinstance(content, onnx.ModelProto):
            path.write_bytes(content.SerializeToString())
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def add(
        self,
        name: str,
        config: str | bytes | None = None,
        *,
        versions: Iterable[int] = (1,),
        version_files: Mapping[str, Content] | None = None,
        files: Mapping[str, Content] | None = None,
    ) -> Path:
        """Returns the model's folder. `version_files` go in each version, `files` at its top."""
        folder = self.path / name
        folder.mkdir(exist_ok=True)
        if config is not None:
            self.write(f"{name}/config.pbtxt", config)
        for version in versions:
            (folder / str(version)).mkdir(exist_ok=True)
            for file, content in (version_files or {}).items():
                self.write(f"{name}/{version}/{file}", content)
        for file, content in (files or {}).items():
            self.write(f"{name}/{file}", content)
        return folder

    def add_onnx(
        self,
        name: str,
        model: Content,
        config: str | bytes | None = None,
        *,
        versions: Iterable[int] = (1,),
        files: Mapping[str, Content] | None = None,
    ) -> Path:
        version_files = {"model.onnx": model}
        return self.add(name, config, versions=versions, version_files=version_files, files=files)

    def add_python(
        self,
        name: str,
        source: str,
        config: str = "",
        *,
        versions: Iterable[int] = (1,),
        version_files: Mapping[str, Content] | None = None,
        files: Mapping[str, Content] | None = None,
    ) -> Path:
        """`source` is dedented into model.py. `config` gains the backend unless it names one."""
        if "backend:" not in config:
            config = f'backend: "python"\n{config}'
        version_files = {"model.py": textwrap.dedent(source), **(version_files or {})}
        return self.add(name, config, versions=versions, version_files=version_files, files=files)

    def add_identity(
        self,
        name: str = "identity",
        *,
        datatype: str | Sequence[str] = "FP32",
        dims: Sequence[int] = (-1,),
        max_batch_size: int = 0,
        delay_ms: int = 0,
        extra: str = "",
        versions: Iterable[int] = (1,),
    ) -> Path:
        """A model that copies INPUTn to OUTPUTn, one pair a datatype. `extra` is config text."""
        config = f'backend: "identity"\nmax_batch_size: {max_batch_size}\n'
        for n, each in enumerate([datatype] if isinstance(datatype, str) else datatype):
            config += tensor_config("input", f"INPUT{n}", each, dims)
            config += tensor_config("output", f"OUTPUT{n}", each, dims)
        if delay_ms:
            value = f'value {{ string_value: "{delay_ms}" }}'
            config += f'parameters {{ key: "execute_delay_ms" {value} }}\n'
        return self.add(name, f"{config}{extra}\n", versions=versions)
