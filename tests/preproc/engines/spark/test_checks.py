"""Settings, and the refusals that come before Spark starts."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from clickprep_core.errors import InputError
from clickprep_core.settings import CONF
from feature_spec.yaml_file import load_yaml
from preproc.engines.contract import check_engine
from preproc.engines.placement import resolve_placement
from preproc.engines.spark import gpu, settings

pytestmark = [pytest.mark.spark, pytest.mark.usefixtures("no_session")]

# Each of these was looked up in the plugin's configs.md or advanced_configs.md. Do the same for a new one.
DOCUMENTED_KEYS = {
    "spark.rapids.memory.gpu.allocFraction",
    "spark.rapids.memory.gpu.maxAllocFraction",
    "spark.rapids.memory.pinnedPool.size",
    "spark.rapids.sql.batchSizeBytes",
    "spark.rapids.sql.concurrentGpuTasks",
}


def launch(**options):
    return settings.launch_settings(resolve_placement(engine="spark", **options), Path("/scratch"))


def refusal(**options):
    with pytest.raises(InputError) as raised:
        check_engine(resolve_placement(engine="spark", **options))
    return str(raised.value)


def make_jar(path, *shims):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as jar:
        for shim in shims:
            jar.writestr(f"{shim}/A.class", "")
    return str(path)


def make_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_profiles_use_only_documented_plugin_settings():
    keys = {key for path in CONF.glob("profiles/*.yaml") for key in load_yaml(path)["spark"]}
    assert {key for key in keys if key.startswith("spark.rapids.")} == DOCUMENTED_KEYS


@pytest.mark.parametrize(("version", "gpus", "share"), [("DGX-2", 16, "0.3333"), ("DGX-A100", 8, "0.0625")])
def test_a_dgx_gets_an_executor_for_each_gpu(monkeypatch, version, gpus, share):
    monkeypatch.setenv("DGX_VERSION", version)
    conf = launch(device="gpu")
    _, cores, megabytes = map(int, re.findall(r"\d+", conf["spark.master"]))
    assert cores == gpus * int(conf["spark.executor.cores"])
    assert megabytes == gpus * 1024 * int(conf["spark.executor.memory"].removesuffix("g"))
    assert (conf[settings.WORKER_GPUS], conf["spark.task.resource.gpu.amount"]) == (str(gpus), share)
    assert conf["spark.plugins"] == "com.nvidia.spark.SQLPlugin"


def test_one_jvm_asks_for_no_gpu_resource_as_it_would_wait_for_ever():
    conf = launch(device="gpu", profile="dgx-2", cluster="local[4]", conf={"spark.plugins": "my.Plugin"})
    assert not [key for key in conf if ".resource." in key]
    assert conf["spark.plugins"] == "my.Plugin,com.nvidia.spark.SQLPlugin"


@pytest.mark.parametrize(
    ("master", "script"),
    [
        ("yarn", "./find_gpus.sh"),
        ("k8s://https://127.0.0.1", "getGpusResources.sh"),
        ("spark://127.0.0.1:1", ""),
    ],
)
def test_a_cluster_is_asked_for_gpus(master, script):
    conf = launch(device="gpu", profile="one-gpu", cluster=master)
    assert (conf["spark.executor.resource.gpu.amount"], conf["spark.task.resource.gpu.amount"]) == (
        "1",
        "0.25",
    )
    assert conf.get("spark.executor.resource.gpu.discoveryScript", "").endswith(script)
    assert ("spark.files" in conf) == (master == "yarn")
    assert "spark.driver.bindAddress" not in conf


def test_the_user_overrides_the_profile_and_the_cpu_drops_gpu_settings():
    conf = launch(profile="dgx-2", conf={"spark.executor.cores": 2, "spark.ui.enabled": True})
    assert (conf["spark.executor.cores"], conf["spark.ui.enabled"]) == ("2", "true")
    assert not [key for key in conf if "rapids" in key or "gpu" in key or key == "spark.plugins"]


def test_only_sql_plans_get_a_large_heap_and_the_optimising_compiler():
    tasks, sql = launch(cluster="yarn"), launch(cluster="yarn", conf={settings.PLANS: "sql"})
    assert (tasks["spark.executor.memory"], sql["spark.executor.memory"]) == ("991m", "7629m")
    assert "TieredStopAtLevel" in tasks["spark.driver.defaultJavaOptions"]
    assert "TieredStopAtLevel" not in sql["spark.driver.defaultJavaOptions"]


@pytest.mark.parametrize(
    ("plans", "gigabytes", "cores"),
    [
        *(("tasks", 2, 1), ("tasks", 4, 5), ("tasks", 6, 8), ("tasks", 200, 8)),
        *(("sql", 2, 1), ("sql", 4, 2), ("sql", 12, 8), ("sql", 200, 8)),
    ],
)
def test_a_local_spark_fits_the_memory_limit(plans, gigabytes, cores):
    placement = resolve_placement(
        engine="spark", workers=8, memory_limit=f"{gigabytes}GB", conf={settings.PLANS: plans}
    )
    conf = settings.launch_settings(placement, Path("/scratch"))
    workers = cores * (320e6 + settings.task_bytes(placement, conf["spark.master"], cores))
    assert conf["spark.master"] == f"local[{cores}]"
    assert 720e6 + (int(conf["spark.driver.memory"][:-1]) << 20) + workers <= gigabytes * 1e9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "1GB"}, "the minimum is 1.72 GB"),
        ({"memory_limit": "1GB", "conf": {settings.PLANS: "sql"}}, "the minimum is 1.9 GB"),
        ({"conf": {settings.PLANS: "SQL"}}, "expected tasks or sql"),
        ({"device": "gpu", "conf": {settings.PLANS: "tasks"}}, "would not use the GPU"),
        ({"cluster": "127.0.0.1:7077"}, "not a Spark master"),
        ({"cluster": 7}, "expected a master URL or a SparkSession"),
        ({"conf": {"executor.memory": "1g"}}, "not a Spark setting"),
        ({"conf": {"spark.jars": ["a", "b"]}}, "expected text"),
        ({"conf": {"spark.sql.files.ignoreCorruptFiles": True}}, "must stay false"),
        ({"cluster": "yarn", "conf": {"spark.executor.cores": "many"}}, "not a whole number"),
    ],
)
def test_bad_usage_is_refused(options, message):
    assert message in refusal(**options)


def test_java_must_be_there_and_new_enough(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "does not run; install Java 17" in refusal()
    make_program(tmp_path / "bin" / "java", """echo 'java version "1.7.0_80"' >&2""")
    assert "Java 7 is too old" in refusal()


def test_spark_home_must_match_pyspark(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    assert "holds no Spark" in refusal()
    make_program(tmp_path / "bin" / "spark-submit", "")
    make_jar(tmp_path / "jars" / "spark-core_2.12-3.1.2.jar")
    assert "holds Spark 3.1.2" in refusal()


def test_every_gpu_problem_is_listed_with_the_way_out(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("CLICKPREP_CPU_COMMAND", raising=False)
    message = refusal(device="gpu", conf={"spark.jars": "/absent/rapids-4-spark.jar"})
    assert re.search(
        r"no NVIDIA GPU.*\n.*cannot be read as a jar.*\n.*leave out --engine and --device", message
    )


def test_a_profile_for_more_gpus_is_refused(monkeypatch):
    monkeypatch.setattr(gpu, "count_gpus", lambda: 8)
    assert "for 16 GPUs, but there are 8" in refusal(device="gpu", profile="dgx-2")


def test_the_jar_is_found_and_must_suit_this_spark(tmp_path):
    def problems(version, **conf):
        return " ".join(
            gpu.plugin_problems(
                {f"spark.{k.replace('_', '.')}": v for k, v in conf.items()}, tmp_path, version
            )
        )

    make_jar(tmp_path / "jars" / "spark-core_2.13-4.2.0.jar")
    maven = f"com.nvidia:rapids-4-spark_2.13:{gpu.PLUGIN_VERSION}"
    assert problems("4.2.0") == ""  # it will be fetched
    assert problems("4.2.1").endswith("pyspark==4.2.0")
    assert problems("4.2.0", jars_packages=f"a:b:1,{maven}") == ""
    assert problems("3.5.10", jars_packages=maven).endswith("Spark 3.5.10; pip install pyspark==3.5.9")
    assert problems("4.3.0", jars_packages=maven).endswith("pyspark==4.2.0")
    assert "is for Scala 2.12" in problems("4.2.0", jars_packages=maven.replace("2.13", "2.12"))
    newer = make_jar(
        tmp_path / "rapids-4-spark_2.13-27.02.0.jar", "spark3510", "spark359", "spark430", "spark-shared"
    )
    assert problems("4.3.0", jars=f"other.jar,file://{newer}") == ""
    assert problems("3.5.1", jars=newer).endswith("pyspark==3.5.10")
    make_jar(tmp_path / "jars" / "rapids-4-spark_2.13-26.10.0.jar", "spark420")
    assert problems("4.2.0") == ""


def test_the_extra_installs_only_sparks_that_the_plugin_supports():
    project = (Path(__file__).parents[4] / "pyproject.toml").read_text()
    allowed = SpecifierSet(re.search(r'^spark = \["pyspark(.*)"\]', project, re.MULTILINE)[1])
    newest = gpu._documented_sparks()[-1]
    assert list(allowed.filter([f"4.2.{patch}" for patch in range(9)] + ["4.3.0", "5.0.0"])) == [newest]
    assert "4.1.0" not in allowed
    assert all(version in allowed for version in gpu._documented_sparks())


@pytest.mark.parametrize(("visible", "addresses"), [("", '"0","1","2"'), ("2,1", '"0","1"')])
def test_discovery_lists_the_visible_gpus(tmp_path, visible, addresses):
    make_program(tmp_path / "nvidia-smi", "seq 0 2")
    script = Path(settings.__file__).with_name(settings.DISCOVERY_SCRIPT)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": visible}
    found = subprocess.run(["sh", script], env=environment, capture_output=True, text=True, check=True).stdout
    assert found == f'{{"name": "gpu", "addresses": [{addresses}]}}\n'
