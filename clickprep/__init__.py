"""Turn click logs into datasets that recommender trainers load unchanged.

Names load on first use, so importing this package loads neither Numba nor any engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clickprep_core.errors import require_extra

if TYPE_CHECKING:
    from clickprep.deployment.bundle import Bundle as Bundle
    from clickprep.deployment.bundle import load_bundle as load_bundle
    from clickprep.deployment.export import export as export
    from clickprep.inspection.compare import compare as compare
    from clickprep.inspection.report.gather import inspect as inspect
    from clickprep.inspection.verify.findings import DamageError as DamageError
    from clickprep.inspection.verify.run import verify as verify
    from clickprep.serving.transform import Transform as Transform
    from clickprep.serving.transform import load_transform as load_transform
    from clickprep.synthetic.generate import synth as synth
    from clickprep.trainer.data import TorchDataset as TorchDataset
    from clickprep.trainer.predicting import load_model as load_model
    from clickprep.trainer.predicting import predict as predict
    from clickprep.trainer.train import train as train
    from clickprep_core.errors import ClickprepError as ClickprepError
    from clickprep_core.errors import InputError as InputError
    from preproc.features.recipe import Recipe as Recipe
    from preproc.planning.planner import plan as plan
    from preproc.prepare import fit as fit
    from preproc.prepare import prepare as prepare
    from transcode.batch import Batch as Batch
    from transcode.batch import MultiHot as MultiHot
    from transcode.convert import transcode as transcode
    from transcode.dataset import Dataset as Dataset
    from transcode.dataset import open_dataset as open_dataset
    from transcode.formats.options import FormatOptions as FormatOptions
    from transcode.formats.options import InputOptions as InputOptions
    from transcode.manifest import Manifest as Manifest

_MODULES = {
    "prepare": "preproc.prepare",
    "fit": "preproc.prepare",
    "plan": "preproc.planning.planner",
    "transcode": "transcode.convert",
    "synth": "clickprep.synthetic.generate",
    "open_dataset": "transcode.dataset",
    "load_transform": "clickprep.serving.transform",
    "Transform": "clickprep.serving.transform",
    "load_bundle": "clickprep.deployment.bundle",
    "Bundle": "clickprep.deployment.bundle",
    "compare": "clickprep.inspection.compare",
    "inspect": "clickprep.inspection.report.gather",
    "verify": "clickprep.inspection.verify.run",
    "Recipe": "preproc.features.recipe",
    "FormatOptions": "transcode.formats.options",
    "InputOptions": "transcode.formats.options",
    "Manifest": "transcode.manifest",
    "Dataset": "transcode.dataset",
    "Batch": "transcode.batch",
    "MultiHot": "transcode.batch",
    "ClickprepError": "clickprep_core.errors",
    "InputError": "clickprep_core.errors",
    "DamageError": "clickprep.inspection.verify.findings",
}
_TORCH_MODULES = {
    "train": "clickprep.trainer.train",
    "TorchDataset": "clickprep.trainer.data",
    "load_model": "clickprep.trainer.predicting",
    "predict": "clickprep.trainer.predicting",
    "export": "clickprep.deployment.export",
}


def __dir__() -> list[str]:
    return [*_MODULES, *_TORCH_MODULES]


# Type checkers follow the imports above. If they saw `__getattr__`, they would accept any name.
if not TYPE_CHECKING:
    __all__ = list(_MODULES)  # without PyTorch's, so that `import *` works where it is not installed

    def __getattr__(name: str) -> Any:
        if name in _TORCH_MODULES:
            require_extra("train", "torch")
        if name not in __dir__():
            raise AttributeError(f"module 'clickprep' has no attribute {name!r}")
        return getattr(import_module((_MODULES | _TORCH_MODULES)[name]), name)
