"""The other models of this folder, as MLServer's runtimes."""

from typing import Any

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class OneArray(MLModel):  # type: ignore[misc]
    def compute(self, array: Any) -> Any:
        raise NotImplementedError

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        array = self.compute(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("OUTPUT0", array)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


class Affine(OneArray):
    def compute(self, array: Any) -> Any:
        return array * 2 + 1


class Largest(OneArray):
    def compute(self, array: Any) -> Any:
        return array.max(1, keepdims=True)
