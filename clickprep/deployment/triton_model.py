"""The entry point for Triton's Python back end. `clickprep export` copies it into a bundle, as model.py."""

from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

import clickprep  # stored bundles outlive this release, so they use only its public names


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.bundle = clickprep.load_bundle(Path(__file__).parent)
        self.labels = np.array([label.encode() for label in self.bundle.labels], object)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        [body] = triton.get_input_tensor_by_name(request, "request").as_numpy()
        try:
            scores = self.bundle.predict_json(body)
        except clickprep.InputError as error:
            cause = str(error).encode(errors="backslashreplace").decode()
            return triton.InferenceResponse(error=triton.TritonError(cause, triton.TritonError.INVALID_ARG))
        return triton.InferenceResponse(
            [triton.Tensor("scores", scores), triton.Tensor("labels", self.labels)]
        )
