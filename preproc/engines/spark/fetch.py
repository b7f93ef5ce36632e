"""Fetching the RAPIDS Accelerator's jar from Maven, with the Ivy that comes with Spark."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

from clickprep_core.machine import cache_folder
from clickprep_core.progress import log

# `spark.jars.packages` would also need the jar's parent POM, which not every repository has.
_IVY_SETTINGS = """<ivysettings>
  <settings defaultResolver="maven"/>
  <caches artifactPattern="[artifact]-[revision].[ext]" lockStrategy="artifact-lock-nio"/>
  <resolvers><ibiblio name="maven" m2compatible="true" usepoms="false" checksums="sha1" {root}/></resolvers>
</ivysettings>
"""


class FetchError(Exception):
    """The message is Ivy's."""


def java_program() -> str:
    return str(Path(os.environ["JAVA_HOME"], "bin", "java")) if os.environ.get("JAVA_HOME") else "java"


def fetch_jar(coordinates: str, home: Path) -> Path:
    """The jar in the user's cache. Ivy names it only once it is whole and matches its published SHA-1."""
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
        raise FetchError(_first_problem(said))
    return jar


def _first_problem(report: str) -> str:
    """Ivy's report has headings that begin with colons, and its first complaint is the most exact."""
    lines = (line.strip() for line in report.rpartition(":: problems summary ::")[2].splitlines())
    return next((line[:300] for line in lines if line and not line.startswith("::")), "Ivy gave no reason")
