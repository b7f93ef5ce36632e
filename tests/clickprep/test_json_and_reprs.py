"""Results for programs, and for a notebook."""

import json

import clickprep
from tests.commands import outcome
from tests.reference import make_rows, write_log


def test_prepare_fit_and_verify_print_one_document(tmp_path):
    log, data = write_log(tmp_path / "log", make_rows(100)), tmp_path / "data"
    for _ in ("made", "up to date"):
        prepared = json.loads(outcome("prepare", log, "-o", data, "--json")[1])
        assert (prepared["output"], prepared["rows"]) == (
            str(data),
            {"train": 80, "test": 10, "validation": 10},
        )
        assert prepared["trainer"][0].startswith("NVIDIA's DLRM") and prepared["bytes"] > 0
    assert json.loads(outcome("fit", log, "-o", tmp_path / "fitted", "--json")[1])["command"] == "fit"
    assert outcome("prepare", log, "-o", data, "--json", "--dry-run")[:2] == (2, "")

    intact = json.loads(outcome("verify", data, "--json")[1])
    assert (intact["intact"], intact["faults"], intact["rows"]) == (True, {}, prepared["rows"])
    (data / "test/label.bin").unlink()
    status, output, errors = outcome("verify", data, "--json")
    assert (status, json.loads(output)["intact"]) == (2, False) and "damage in 1 file" in errors
    assert json.loads(output)["faults"] == {str(data / "test/label.bin"): "is missing"}


def test_results_have_short_reprs(tmp_path):
    log, data = write_log(tmp_path / "log", make_rows(100)), tmp_path / "data"
    results = [
        clickprep.plan(log, data),
        clickprep.prepare(log, data),
        dataset := clickprep.open_dataset(data),
    ]
    results += [
        next(dataset.batches()),
        clickprep.inspect(data),
        clickprep.verify(data),
        clickprep.compare(data, data),
    ]
    for result in results:
        text = repr(result).replace(str(data), "")
        assert text.startswith(f"{type(result).__name__}(") and len(text) < 200 and "\n" not in text
