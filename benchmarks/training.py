"""One epoch of the trainer on prepared logs: on a GPU if PyTorch finds one, and on the CPU."""

from __future__ import annotations

import tempfile
import time
from typing import Any

import torch

import clickprep
from benchmarks.workload import arguments, day_files

MOST_WARMUP_STEPS = 20
CPU_STEPS_BESIDE_A_GPU = 200  # enough for its rate; an epoch would take minutes
# NVIDIA's sizes with the fitted schedule, as theirs would still be warming up when these rows end.
LARGE: dict[str, Any] = {
    "batch_size": 65_536,
    "bottom_mlp_sizes": (512, 256, 128),
    "top_mlp_sizes": (1024, 1024, 512, 256, 1),
}
ON_A_GPU: dict[str, dict[str, Any]] = {
    "CUDA": {},
    "CUDA, `--amp`": {"amp": True},
    "CUDA, large model": LARGE,
    "CUDA, large model, `--amp`": LARGE | {"amp": True},
    f"CPU, {CPU_STEPS_BESIDE_A_GPU} steps": {"base_device": "cpu", "max_steps": CPU_STEPS_BESIDE_A_GPU},
}


def main() -> None:
    options = arguments(__doc__)
    days = day_files(options.folder, options.rows)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    best = clickprep.Manifest.find(days).statistics["best_auc"]
    print(f"PyTorch {torch.__version__}; GPU: {gpu}; the best possible AUC is {best:.4f}\n")
    print("| | Test AUC | Rows/s, without start-up | Whole run |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as dataset:
        rows = clickprep.prepare(days, dataset).rows["train"]
        # Half of even the large model's steps are left to be timed.
        warmup_steps = min(MOST_WARMUP_STEPS, rows // LARGE["batch_size"] // 2)
        for name, settings in (ON_A_GPU if gpu else {"CPU": {}}).items():
            started = time.perf_counter()
            result = clickprep.train(dataset, epochs=1, benchmark_warmup_steps=warmup_steps, **settings)
            seconds = time.perf_counter() - started
            figures = f"{result.test.auc_text} | {result.rows_per_second:,.0f} | {seconds:.1f} s"
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
