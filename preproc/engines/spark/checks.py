"""What must hold before Spark starts. No JVM is left running, and no input is read."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import pyspark
from pyspark.find_spark_home import _find_spark_home

from clickprep_core.errors import InputError
from preproc.engines.placement import Placement
from preproc.engines.spark import gpu, settings
from preproc.engines.spark.fetch import java_program
from preproc.engines.spark.session import callers_session

_MASTER = re.compile(r"local(\[(\*|\d+)(,\s*\d+)?\])?|local-cluster\[[\d\s,]+\]|yarn|(spark|k8s)://.+")
_INSTALL_JAVA = (
    "install Java 17 (on Debian or Ubuntu: apt-get install openjdk-17-jre-headless) or set JAVA_HOME"
)
_SECONDS_FOR_JAVA = 60


def check_placement(placement: Placement) -> None:
    stated = settings.stated_settings(placement)
    settings.uses_sql(placement)  # refuses a value that it does not know
    if callers_session(placement) is not None:
        return
    master = settings.master_of(placement)
    if not _MASTER.fullmatch(master):
        raise InputError(
            f"{master}: not a Spark master, such as local[8], spark://HOST:7077, yarn or k8s://URL"
        )
    settings.launch_settings(placement, Path.cwd())  # refuses settings that it cannot use
    home = Path(_find_spark_home())
    problems = _java_problems() + _installation_problems(home)
    if placement.device == "gpu":
        if settings.is_on_this_machine(master) and not settings.only_explains(stated):
            wanted = (
                1
                if settings.is_in_process(master)
                else settings.whole_number(stated, settings.WORKER_GPUS, 1)
            )
            problems += gpu.device_problems(wanted)
        problems += gpu.plugin_problems(stated, home, pyspark.__version__)
        if problems:
            raise gpu.gpu_refusal(problems)
    elif problems:
        raise InputError("\n".join(problems))


def _java_problems() -> list[str]:
    java = java_program()
    try:
        said = subprocess.run([java, "-version"], capture_output=True, check=True, timeout=_SECONDS_FOR_JAVA)
    except (OSError, subprocess.SubprocessError):
        return [f"Spark needs Java, and `{java}` does not run; {_INSTALL_JAVA}"]
    found = re.search(rb'version "(?:1\.)?(\d+)', said.stderr + said.stdout)
    if found and int(found[1]) < (8 if pyspark.__version__.startswith("3.") else 17):
        return [f"Java {int(found[1])} is too old for Spark {pyspark.__version__}; {_INSTALL_JAVA}"]
    return []


def _installation_problems(home: Path) -> list[str]:
    if not (home / "bin" / "spark-submit").exists():
        return [f"SPARK_HOME={home} holds no Spark; correct or unset it"]
    versions = [jar.stem.split("-")[2] for jar in home.glob("jars/spark-core_*-*.jar")]
    if versions and versions[0].split(".")[:2] != pyspark.__version__.split(".")[:2]:
        return [
            f"SPARK_HOME={home} holds Spark {versions[0]}, but PySpark is {pyspark.__version__}; "
            f"unset it, or pip install pyspark=={versions[0]}"
        ]
    return []
