"""The trainer's settings. Flags, presets and Python keywords all come from this one list."""

# ruff: noqa: RUF009 (`_flag` returns a dataclass field)

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field
from enum import Enum
from typing import Annotated, Any, Literal

import click
from msgspec import Meta
from msgspec import inspect as types

from clickprep_core.settings import annotations_of, checked, require_known

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Exponent = Annotated[int, Meta(ge=0, le=64)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max, description="a finite number from 0")]
Rate = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a finite number above 0")]
Sizes = Annotated[tuple[Positive, ...], Meta(min_length=1, description="whole numbers from 1, such as 64,16")]
Mode = Literal["train", "test", "inference_benchmark"]
DatasetType = Literal["parametric", "synthetic_gpu"]
Interaction = Literal["dot", "cat", "cuda_dot"]


class Topic(Enum):
    """The headings of `train --help`, in order."""

    COMMON = "Everyday options"
    MODEL = "Model"
    RATE = "Optimizer and learning rate"
    STOP = "Validation and stopping"
    DATA = "Data"
    SPEED = "Measuring speed"


def _flag(topic: Topic, text: str, default: Any = MISSING) -> Any:
    """Declare a setting. One without a default is fitted to the dataset."""
    return field(default=default, metadata={"topic": topic, "help": text})


@dataclass(frozen=True, kw_only=True)
class Settings:
    mode: Mode = _flag(Topic.COMMON, "What to do.", "train")
    seed: Seed = _flag(Topic.COMMON, "Seed of the first weights and the batch order.", 12345)
    base_device: str | None = _flag(Topic.COMMON, "cpu, cuda or cuda:N.  [default: cuda if present]", None)
    amp: bool = _flag(Topic.COMMON, "Mixed precision: float16 on CUDA, bfloat16 on a CPU.", False)

    feature_spec: str | None = _flag(Topic.DATA, "Name of the spec in the dataset's folder.", None)
    dataset_type: DatasetType = _flag(Topic.DATA, "synthetic_gpu generates rows as it trains.", "parametric")
    synthetic_dataset_num_entries: Positive = _flag(Topic.DATA, "Rows of train for synthetic_gpu.", 1 << 25)
    synthetic_dataset_table_sizes: Sizes | None = _flag(Topic.DATA, "[default: 26 of 100000]", None)
    synthetic_dataset_numerical_features: Count = _flag(Topic.DATA, "Dense features for synthetic_gpu.", 13)
    synthetic_dataset_use_feature_spec: bool = _flag(Topic.DATA, "Take the features from the dataset.", False)
    shuffle_batch_order: bool = _flag(Topic.DATA, "Another order of batches in each epoch.", False)

    embedding_dim: Positive = _flag(Topic.MODEL, "Width of the embeddings.")
    bottom_mlp_sizes: Sizes = _flag(Topic.MODEL, "Layer widths; the last equals embedding_dim.")
    top_mlp_sizes: Sizes = _flag(Topic.MODEL, "Layer widths; the last is 1, for each label.")
    interaction_op: Interaction = _flag(Topic.MODEL, "cuda_dot means dot.")
    max_table_size: Positive | None = _flag(Topic.MODEL, "Most rows in a table; needs --hash_indices.", None)
    hash_indices: bool = _flag(Topic.MODEL, "Take ids modulo the table size.", False)
    regression_labels: str | None = _flag(Topic.MODEL, "Labels to learn as numbers, such as a,b.", None)

    batch_size: Positive = _flag(Topic.COMMON, "Rows in a training step.")
    test_batch_size: Positive = _flag(Topic.STOP, "Rows in a scoring step.", 8192)
    epochs: Positive = _flag(Topic.COMMON, "Passes over train.")
    max_steps: Positive | None = _flag(Topic.COMMON, "Stop after this many steps.", None)
    optimizer: Literal["adam", "sgd"] = _flag(Topic.RATE, "Adam unless lr >= 0.1.")
    Adam_embedding_optimizer: bool = _flag(Topic.RATE, "Adam for the tables, even under sgd.", False)
    Adam_MLP_optimizer: bool = _flag(Topic.RATE, "Adam for the MLPs, even under sgd.", False)
    freeze_embeddings: bool = _flag(Topic.RATE, "Leave the tables as they are.", False)
    freeze_mlps: bool = _flag(Topic.RATE, "Leave the MLPs as they are.", False)
    lr: Rate = _flag(Topic.COMMON, "Base learning rate.")
    embedding_lr: Rate = _flag(Topic.RATE, "Base rate of the tables; --lr if that is given.")
    warmup_steps: Count = _flag(Topic.RATE, "Steps of linear warm-up.")
    warmup_factor: Exponent = _flag(Topic.RATE, "Warm-up starts at 1 - 2^-factor of the rate.", 0)
    decay_start_step: Count = _flag(Topic.RATE, "Last step at the full rate.")
    decay_steps: Count = _flag(Topic.RATE, "Steps of polynomial decay; 0 for none.")
    decay_power: Amount = _flag(Topic.RATE, "Power of the decay.", 2.0)
    decay_end_lr: Amount = _flag(Topic.RATE, "Rate after the decay.", 0.0)

    test_freq: Positive | None = _flag(Topic.STOP, "Steps between validations.  [default: an epoch]", None)
    test_after: Amount = _flag(Topic.STOP, "Epochs before the first validation.", 0.0)
    auc_threshold: Share | None = _flag(Topic.STOP, "Stop at this validation AUC.", None)
    patience: Count = _flag(Topic.STOP, "Stop after N validations without gain, keep the best; 0 is off.")

    load_checkpoint_path: str | None = _flag(Topic.COMMON, "Start from these weights.", None)
    save_checkpoint_path: str | None = _flag(Topic.COMMON, "File or folder for the trained weights.", None)
    log_path: str | None = _flag(Topic.COMMON, "File for the JSON log.", None)
    print_freq: Positive = _flag(Topic.COMMON, "Steps between reports of the loss.", 200)
    benchmark_warmup_steps: Count = _flag(Topic.SPEED, "First steps to leave out of speed figures.", 0)
    inference_benchmark_batch_sizes: Sizes = _flag(Topic.SPEED, "Batch sizes to time.", (1, 64, 4096))
    inference_benchmark_steps: Positive = _flag(Topic.SPEED, "Batches to time at each size.", 200)
    sync: bool = _flag(Topic.SPEED, "Wait until the checkpoint and the log are on the disk.", True)

    @property
    def regression_label_names(self) -> list[str]:
        return [name.strip() for name in self.regression_labels.split(",")] if self.regression_labels else []

    @property
    def tables_use_adam(self) -> bool:
        return self.optimizer == "adam" or self.Adam_embedding_optimizer

    @property
    def mlps_use_adam(self) -> bool:
        return self.optimizer == "adam" or self.Adam_MLP_optimizer


# Flags of NVIDIA's trainer that pick its kernels or place its work. They are accepted, with a notice.
WITHOUT_EFFECT = {
    "cuda_graphs": bool,
    "optimized_mlp": bool,
    "bottom_features_ordered": bool,
    "embedding_type": str,
    "auc_device": str,
    "backend": str,
}

ANNOTATIONS = annotations_of(Settings) | WITHOUT_EFFECT


def checked_settings(given: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Convert the values that are not None to their types. `prefix` precedes a bad value's name."""
    require_known(given, ANNOTATIONS)
    return {
        name: checked(prefix + name, _parsed(value, value_type(name)), ANNOTATIONS[name])
        for name, value in given.items()
        if value is not None
    }


def value_type(name: str) -> types.Type:
    """Find the type of a setting's value, without `| None` and its description."""
    kind = types.type_info(ANNOTATIONS[name])
    if isinstance(kind, types.UnionType):
        kind = kind.types[0]
    return kind.type if isinstance(kind, types.Metadata) else kind


def as_flag_value(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _parsed(value: Any, kind: types.Type) -> Any:
    """Read a value from its text, as a flag's is, so that "64,16", paths and NumPy's numbers all work."""
    text = str(value)
    with suppress(ValueError, click.BadParameter):  # the check then says what was expected
        match kind:
            case types.BoolType():
                return click.BOOL(text)
            case types.IntType():
                return int(text)
            case types.FloatType():
                return float(text)
            case types.LiteralType():
                return text.lower()
            case types.VarTupleType():
                items = value if isinstance(value, list | tuple) else text.split(",")
                return [int(str(item)) for item in items]
    return text
