"""Whether the RAPIDS Accelerator can run here, and what to do if not."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import quoteattr

from clickprep_core.errors import InputError
from clickprep_core.machine import cache_folder
from clickprep_core.progress import log
from preproc.engines.placement import Placement, count_gpus, cpu_advice
from preproc.engines.spark.settings import listed, stated_settings

PLUGIN_VERSION = "26.08.1"
# For that version, the patch releases of each line of Spark that clickprep supports.
_SUPPORTED_SPARKS = {"3.5": range(10), "4.0": range(5), "4.1": range(1, 4), "4.2": range(1)}
_JAR_NAME = re.compile(r"rapids-4-spark_(2\.\d+)[-:](\d+\.\d+\.\d+)")
# `spark.jars.packages` would also need the jar's parent POM, which not every repository has.
_IVY_SETTINGS = """<ivysettings>
  <settings defaultResolver="maven"/>
  <caches artifactPattern="[artifact]-[revision].[ext]" lockStrategy="artifact-lock-nio"/>
  <resolvers><ibiblio name="maven" m2compatible="true" usepoms="false" checksums="sha1" {root}/></resolvers>
</ivysettings>
"""


def gpu_refusal(problems: Sequence[str]) -> InputError:
    lines = "".join(f"\n- {problem}" for problem in problems)
    return InputError(f"Spark cannot use a GPU here:{lines}\n{cpu_advice()}")


def device_problems(wanted: int) -> list[str]:
    found = count_gpus()
    if not found:
        return ["no NVIDIA GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES, or pass --cluster"]
    if found < wanted:
        return [f"the profile is for {wanted} GPUs, but there are {found}; see --profile and DGX_VERSION"]
    return []


def plugin_problems(settings: Mapping[str, str], home: Path, spark_version: str) -> list[str]:
    """The jar, whether at hand or still to be fetched, must be built for this Spark and its Scala."""
    scala, coordinates = _scala_of(home), _coordinates(home)
    jar = _find_jar(_site_settings(home) | dict(settings), home) or coordinates
    name, path = _JAR_NAME.search(jar.rpartition("/")[2]), Path(re.sub("^file:(//)?", "", jar))
    if name and name[1] != scala:
        return [f"{jar} is for Scala {name[1]}, but this Spark is built on {scala}; use {coordinates}"]
    if re.match(r"(?!file:)[\w.]+:", jar):  # a URL or coordinates: the plugin itself checks other versions
        is_known = name and name[2] == PLUGIN_VERSION
        return _version_problems(_documented_sparks(), spark_version) if is_known else []
    try:
        return _version_problems(_sparks_in(path) or _documented_sparks(), spark_version)
    except (OSError, zipfile.BadZipFile) as error:
        return [f"{jar} cannot be read as a jar ({error}); download {coordinates} again"]


def with_plugin_jar(placement: Placement) -> Placement:
    """Where a GPU run has no jar at hand, fetch the one that suits this Spark."""
    from pyspark.find_spark_home import _find_spark_home

    if placement.device != "gpu":
        return placement
    home = Path(_find_spark_home())
    settings = _site_settings(home) | stated_settings(placement)
    if _find_jar(settings, home):
        return placement
    jars = listed(settings.get("spark.jars"), _fetch_jar(home).as_uri())
    return replace(placement, settings={**placement.settings, "spark.jars": jars})


def _coordinates(home: Path) -> str:
    return f"com.nvidia:rapids-4-spark_{_scala_of(home)}:{PLUGIN_VERSION}"


def _scala_of(home: Path) -> str:
    cores = (re.match(r"spark-core_(2\.\d+)-", jar.name) for jar in home.glob("jars/*"))
    return next((found[1] for found in cores if found), "2.13")


def _site_settings(home: Path) -> dict[str, str]:
    """Read spark-defaults.conf, where a cluster's owner may have named the jar already."""
    file = Path(os.environ.get("SPARK_CONF_DIR") or home / "conf", "spark-defaults.conf")
    text = file.read_text(errors="replace") if file.is_file() else ""
    return dict(re.findall(r"^[ \t]*(spark\.[\w.]+)[ \t=:]+(.*\S)", text, re.MULTILINE))


def _find_jar(settings: Mapping[str, str], home: Path) -> str | None:
    named = [*settings.get("spark.jars", "").split(","), *settings.get("spark.jars.packages", "").split(",")]
    named += settings.get("spark.driver.extraClassPath", "").split(os.pathsep)
    named += map(str, sorted(home.glob("jars/rapids-4-spark_*.jar")))
    return next((item.strip() for item in named if "rapids-4-spark" in item.rpartition("/")[2]), None)


def _documented_sparks() -> list[str]:
    return [f"{line}.{patch}" for line, patches in _SUPPORTED_SPARKS.items() for patch in patches]


def _sparks_in(jar: Path) -> list[str]:
    """The jar has a folder for each version that it supports, such as spark359/."""
    with zipfile.ZipFile(jar) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist()}
    found = filter(None, (re.fullmatch(r"spark(\d)(\d)(\d+)", name) for name in folders))
    return [".".join(map(str, version)) for version in sorted(tuple(map(int, f.groups())) for f in found)]


def _version_problems(supported: Sequence[str], version: str) -> list[str]:
    if version in supported:
        return []
    nearest = [other for other in supported if other.split(".")[:2] == version.split(".")[:2]] or supported
    return [f"the RAPIDS Accelerator does not support Spark {version}; pip install pyspark=={nearest[-1]}"]


def java_program() -> str:
    return str(Path(os.environ["JAVA_HOME"], "bin", "java")) if os.environ.get("JAVA_HOME") else "java"


def _fetch_jar(home: Path) -> Path:
    """Fetch the jar to the user's cache. Ivy names it only once it is whole and matches its published SHA-1."""
    coordinates = _coordinates(home)
    group, artifact, version = coordinates.split(":")
    cache = cache_folder() / "jars"
    jar = cache / f"{artifact}-{version}.jar"
    if jar.exists():
        return jar
    log.info(f"fetching the RAPIDS Accelerator, {coordinates}, to {cache}: 1 GB, this once")
    mirror = os.environ.get("MAVEN_REPOSITORY")
    with tempfile.NamedTemporaryFile("w", suffix=".xml", encoding="utf-8") as settings:
        settings.write(_IVY_SETTINGS.format(root=f"root={quoteattr(mirror)}" if mirror else ""))
        settings.flush()
        ivy = [java_program(), "-cp", str(home / "jars" / "*"), "org.apache.ivy.Main", "-warn"]
        ivy += ["-settings", settings.name, "-cache", str(cache), "-dependency", group, artifact, version]
        said = subprocess.run(ivy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    if not jar.exists():
        remedy = "bring the jar from another machine, and pass --conf spark.jars=FILE"
        raise gpu_refusal([f"{coordinates} could not be fetched ({_first_problem(said)}); {remedy}"])
    return jar


def _first_problem(report: str) -> str:
    """Ivy's report has headings that begin with colons, and its first complaint is the most exact."""
    lines = (line.strip() for line in report.rpartition(":: problems summary ::")[2].splitlines())
    return next((line[:300] for line in lines if line and not line.startswith("::")), "Ivy gave no reason")
