"""Every engine on the CPU, once each, beside Polars. NVTabular joins in after `make .venv-nvtabular`."""

from __future__ import annotations

from pathlib import Path

from benchmarks.cases import Bench
from benchmarks.measure import print_table
from benchmarks.workload import arguments, day_files

_NVTABULAR_PYTHON = str(Path(__file__).parents[1] / ".venv-nvtabular" / "bin" / "python")


def main() -> None:
    options = arguments(__doc__)
    bench, days = Bench(options), day_files(options.folder, options.rows)
    engines = {
        "local": bench.clickprep(days, "--no-sync"),
        "Dask": bench.clickprep(days, "--no-sync", "--engine", "dask"),
        "Spark": bench.clickprep(days, "--no-sync", "--engine", "spark"),
    }
    if Path(_NVTABULAR_PYTHON).exists():
        flags = "--no-sync", "--engine", "nvtabular"
        engines["NVTabular"] = bench.clickprep(days, *flags, python=_NVTABULAR_PYTHON)
    bench.warm_up(*engines.values())
    cases = {"Polars": bench.peer("polars", days), **engines}
    print_table(bench.run(cases, repeats=1), baseline="Polars")


if __name__ == "__main__":
    main()
