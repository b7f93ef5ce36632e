"""One epoch of the trainer on prepared logs: on the CPU, and on a GPU if PyTorch finds one."""

from __future__ import annotations

import tempfile
from typing import Any

import torch

import clickprep
from benchmarks.workload import arguments, day_files

WARMUP_STEPS = 20
# NVIDIA's sizes with the fitted schedule, as theirs would still be warming up when these rows end.
LARGE = {
    "batch_size": 65_536,
    "bottom_mlp_sizes": (512, 256, 128),
    "top_mlp_sizes": (1024, 1024, 512, 256, 1),
}
ON_THE_CPU: dict[str, dict[str, Any]] = {"CPU": {"base_device": "cpu"}}
ON_A_GPU: dict[str, dict[str, Any]] = {
    "CUDA": {},
    "CUDA, `--amp`": {"amp": True},
    "CUDA, large model": LARGE,
    "CUDA, large model, `--amp`": LARGE | {"amp": True},
}


def main() -> None:
    options = arguments(__doc__)
    days = day_files(options.folder, options.rows)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    with tempfile.TemporaryDirectory(dir=options.folder) as dataset:
        clickprep.prepare(days, dataset)
        results = {
            name: clickprep.train(dataset, epochs=1, benchmark_warmup_steps=WARMUP_STEPS, **settings)
            for name, settings in (ON_THE_CPU | ON_A_GPU if gpu else ON_THE_CPU).items()
        }
    best = clickprep.Manifest.find(days).statistics["best_auc"]
    print(f"PyTorch {torch.__version__}; GPU: {gpu}; the best possible AUC is {best:.4f}\n")
    print("| | Test AUC | Rows/s | Speed, CPU = 1 |\n|---|---|---|---|")
    for name, result in results.items():
        rate = result.rows_per_second
        print(
            f"| {name} | {result.test.auc_text} | {rate:,.0f} | {rate / results['CPU'].rows_per_second:.1f} |"
        )


if __name__ == "__main__":
    main()
