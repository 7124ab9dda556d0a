"""A tensor in GPU memory, held through the framework that made it. Not yet run on a GPU."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import _dlpack
from ._errors import TritonModelException
from ._tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class CudaTensor(Tensor):
    __slots__ = ("_shape", "_source")

    _source: Any

    def __init__(self, name: str, source: Any) -> None:
        if isinstance(source, CudaTensor):
            source = source._source
        elif not hasattr(source, "cpu") and not hasattr(source, "get"):
            source = _adopt(name, source)
        capsule = source.__dlpack__()
        self._dtype, _, self._shape = _dlpack.describe(_dlpack.peek(capsule))
        self._name = name
        self._source = source

    def shape(self) -> list[int]:
        return list(self._shape)

    def is_cpu(self) -> bool:
        return False

    def as_numpy(self) -> NDArray[Any]:
        raise TritonModelException(
            f"tensor '{self._name}' is stored in GPU memory, which NumPy cannot read; "
            "use DLPack, as in torch.from_dlpack(tensor).cpu()"
        )

    def to_dlpack(self) -> Any:
        return self._source.__dlpack__()

    def __dlpack__(self, stream: object = None, **options: Any) -> Any:
        return self._source.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CUDA, int(self._source.__dlpack_device__()[1]))

    def _copy(self) -> Tensor:
        source = self._source
        return CudaTensor(self._name, source.clone() if hasattr(source, "cpu") else source.copy())

    def _host_array(self) -> NDArray[Any]:
        source = self._source
        return _dlpack.consume(source.cpu() if hasattr(source, "cpu") else source.get())[1]


def _adopt(name: str, source: object) -> Any:
    """Hands a capsule or a foreign array to a framework that can copy it to the host."""
    for framework in ("torch", "cupy"):
        if framework in sys.modules:
            return sys.modules[framework].from_dlpack(source)
    raise TritonModelException(
        f"tensor '{name}' is in GPU memory; import torch or cupy in the model, "
        "or copy the tensor to the CPU first"
    )
