"""`load_model`: from a checkpoint to predictions for encoded rows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from clickprep.serving.transform import Transform
from clickprep.trainer.batches import batches_of
from clickprep.trainer.checkpoint import Checkpoint, ModelInputs, checkpoint_file
from clickprep.trainer.device import seeded
from clickprep.trainer.model import Dlrm
from clickprep.trainer.run_settings import fitted_settings
from clickprep_core.errors import InputError
from transcode.batch import Batch, Ids, MultiHot, PlanDigest, Schema
from transcode.dataset import Dataset


def load_model(checkpoint: str | Path, transform: Transform | None = None) -> Model:
    """Load a checkpoint of `train` on the CPU.

    `transform` is the one that will encode its rows, and is refused if it has another plan. If it extends the
    checkpoint's vocabulary, its new tokens score as they did while they were unknown.
    """
    saved = Checkpoint.read(checkpoint_file(str(checkpoint)))
    if transform is not None:
        saved.require_inputs(transform.schema, transform.manifest.plan_digest, has_labels=False)
    return Model(saved, transform)


class Model:
    labels: tuple[str, ...]  # the names of the columns that `predict` gives

    def __init__(self, saved: Checkpoint, fitted: Dataset | Transform | None) -> None:
        """The caller has checked that `fitted` suits the checkpoint."""
        inputs = saved.inputs
        if fitted and fitted.manifest:
            inputs = ModelInputs.of(fitted.schema, fitted.manifest.plan_digest)
        self._saved, self._inputs, self._targets = saved, inputs, saved.layout.targets
        self.labels = tuple(target.name for target in self._targets)
        # A checkpoint does not say which slots hold lists, so all do: one id is a list of one.
        schema = Schema.with_default_names(inputs.dense_features, inputs.cardinalities)
        schema = replace(schema, slots=tuple(replace(slot, min_hot=0) for slot in schema.slots))
        settings = fitted_settings(saved.settings | {"mode": "test"}, schema, 0)
        with seeded(torch.device("cpu"), 0):  # leaves the caller's random numbers as they were
            self.network = Dlrm(schema, settings, saved.layout)
        saved.load_weights(self.network, settings, fitted)

    def predict(self, batch: Batch) -> NDArray[np.float32]:
        """Predict [rows, labels]: the probability of a label of 0 and 1, and the value of any other."""
        return self.predictions(self.outputs(batch))

    def outputs(self, batch: Batch) -> NDArray[np.float32]:
        """Run the network, whose outputs are logits and standardized numbers."""
        lists = tuple(map(_as_lists, batch.ids))
        self._check(batch.dense.shape[1], lists, batch.digest)
        if len(batch) == 0:
            return np.empty((0, len(self._targets)), np.float32)
        with torch.no_grad():
            outputs: torch.Tensor = self.network(batches_of(replace(batch, ids=lists), len(batch))[0])
        return outputs.numpy()

    def predictions(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        columns = []
        for target, output in zip(self._targets, torch.from_numpy(outputs).unbind(1), strict=True):
            value = output * target.deviation + target.mean
            columns.append(value.sigmoid() if target.is_binary else value)
        return torch.stack(columns, dim=1).numpy()

    def __repr__(self) -> str:
        return f"Model({str(self._saved.path)!r}, labels={self.labels})"

    def _check(self, dense: int, lists: tuple[MultiHot, ...], digest: PlanDigest | None) -> None:
        if digest is not None and digest != self._inputs.digest:
            self._saved.require_plan(digest)
            known = self._saved.inputs.digest.vocabulary, self._inputs.digest.vocabulary
            if digest.vocabulary not in known:
                raise InputError("the batch has an extended vocabulary; pass its transform to load_model")
        sizes = self._inputs.cardinalities
        if (dense, len(lists)) != (self._inputs.dense_features, len(sizes)):
            raise InputError(
                f"the model takes {self._inputs.dense_features} dense and {len(sizes)} categorical features, "
                f"and the batch has {dense} and {len(lists)}"
            )
        for slot, (ids, size) in enumerate(zip(lists, sizes, strict=True)):
            if len(ids.values) and not 0 <= ids.values.min() <= ids.values.max() < size:
                raise InputError(
                    f"categorical feature {slot} has ids outside the model's 0 to {size - 1}; "
                    "if the vocabulary was extended, pass its transform to load_model"
                )


def _as_lists(ids: Ids) -> MultiHot:
    return ids if isinstance(ids, MultiHot) else MultiHot(ids, np.arange(len(ids) + 1, dtype=np.int64))
