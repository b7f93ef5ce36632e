"""The plugin, in its explain-only mode, judges every kind of plan that clickprep makes."""

import gzip
import subprocess
import sys

import pytest

import clickprep
from preproc.explain_gpu import explain_gpu
from tests.preproc.engines.spark_setups import QUICK
from tests.recipe_reference import as_rows, make_events
from tests.reference import as_text, make_rows, write_log

HEADER = ["label", "I1", "I2", "C1", "C2", "C3"]


@pytest.fixture
def logs(tmp_path):
    """One for each separator, and one that is converted. Only the last column's vocabulary is large."""
    rows = [[*row, f"t{number}"] for number, row in enumerate(make_rows(500, dense=2, tokens=2))]
    for day, (separator, newline) in enumerate(zip("\t,;|", ["\n", "\r\n"] * 2, strict=True)):
        write_log(
            tmp_path / "logs" / f"day_{day}", [HEADER, *rows[day::5]], separator=separator, newline=newline
        )
    (tmp_path / "logs" / "day_4").write_bytes(gzip.compress(as_text([HEADER, *rows[4::5]]).encode()))
    return tmp_path / "logs"


def test_a_fit_stays_on_the_gpu(logs, jar, tmp_path):
    conf = QUICK | {"spark.jars": jar, "spark.sql.autoBroadcastJoinThreshold": "8k"}
    options = {"frequency_limit": 1, "max_cardinality": "5:300", "dense_log": True}
    explanation = explain_gpu(logs, tmp_path / "dataset", conf=conf, **options)
    print(explanation.describe())
    assert not explanation.has_fallbacks
    [converted] = explanation.converted
    assert converted.endswith("day_4")
    stages = {name: set(verdicts.on_gpu) for name, verdicts in explanation.stages.items()}
    assert stages["read"] >= {"FileSourceScan", "Project", "Union", "HashAggregate"}
    assert stages["count and rank"] >= {"Generate", "HashAggregate", "Sort"}
    assert stages["encode"] >= {"BroadcastHashJoin", "SortMergeJoin"}
    assert all(operators & {"DataWritingCommand", "WriteFiles"} for operators in stages.values())
    assert not (tmp_path / "dataset").exists()


def test_a_saved_vocabulary_stays_on_the_gpu_for_criteo_under_a_dgx_profile(jar, tmp_path):
    log = write_log(tmp_path / "log", make_rows(200))
    clickprep.prepare(log, tmp_path / "fitted", frequency_limit=1)
    options = {"vocabulary": tmp_path / "fitted", "profile": "dgx-a100"}
    explanation = explain_gpu(log, tmp_path / "dataset", conf=QUICK | {"spark.jars": jar}, **options)
    print(explanation.describe())
    assert (explanation.has_fallbacks, explanation.converted) == (False, [])
    assert {"BroadcastHashJoin", "SortMergeJoin"} <= set(explanation.stages["encode"].on_gpu)


def test_the_tokens_of_a_recipe_stay_on_the_gpu(jar, tmp_path):
    """With ids for unknown tokens, the saved vocabulary's own start above 1."""
    log = write_log(tmp_path / "log", as_rows(make_events(200)))
    recipe = {"features": {"history": [{"split": "|"}, "vocab"]}, "unknown": 2, "frequency_limit": 1}
    clickprep.prepare(log, tmp_path / "fitted", recipe=recipe, format="norm")
    for options in ({"recipe": recipe}, {"vocabulary": tmp_path / "fitted"}):
        conf = QUICK | {"spark.jars": jar}
        explanation = explain_gpu(log, tmp_path / "dataset", conf=conf, format="norm", **options)
        print(explanation.describe())
        assert not explanation.has_fallbacks
        assert ("count and rank" in explanation.stages) == ("recipe" in options)
        wanted = {"BroadcastHashJoin", "SortMergeJoin", "ShuffleExchange", "Sort"}
        assert wanted <= set(explanation.stages["encode"].on_gpu)


def test_the_command_names_what_a_users_settings_leave_on_the_cpu(logs, jar, tmp_path):
    conf = QUICK | {"spark.jars": jar, "spark.rapids.sql.expression.RLike": "false"}
    conf["spark.rapids.sql.exec.SortExec"] = "false"
    command = [sys.executable, "-m", "clickprep", "prepare", logs / "day_0", "-o", tmp_path / "dataset"]
    command += ["--dense-log", "--engine=spark", "--explain-gpu"]
    command += [f"--conf={key}={value}" for key, value in conf.items()]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 1, done.stderr
    assert "  CPU: RLike: " in done.stdout
    assert "  CPU: Sort: " in done.stdout
