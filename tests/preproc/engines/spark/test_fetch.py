"""Fetching the plugin's jar, with Spark's own Ivy and a Maven repository in a folder."""

import hashlib
import logging
import shutil

import pytest

from clickprep_core.errors import InputError
from preproc.engines.placement import resolve_placement
from preproc.engines.spark import gpu

pytestmark = pytest.mark.spark


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The jar for this PySpark, in a repository without POMs."""
    import pyspark

    artifact = f"rapids-4-spark_{'2.12' if pyspark.__version__.startswith('3.') else '2.13'}"
    folder = tmp_path / "maven" / "com" / "nvidia" / artifact / gpu.PLUGIN_VERSION
    folder.mkdir(parents=True)
    jar = folder / f"{artifact}-{gpu.PLUGIN_VERSION}.jar"
    jar.write_bytes(b"jar")
    jar.with_suffix(".jar.sha1").write_text(hashlib.sha1(b"jar").hexdigest())
    monkeypatch.setenv("MAVEN_REPOSITORY", (tmp_path / "maven").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    return jar


def jars_of(device="gpu", **conf):
    placement = resolve_placement(engine="spark", device=device, conf=conf)
    return gpu.with_plugin_jar(placement).settings.get("spark.jars")


def test_the_jar_is_fetched_once_and_joins_the_users(published, tmp_path, caplog):
    caplog.set_level(logging.INFO, "clickprep")
    cached = tmp_path / "cache" / "clickprep" / "jars" / published.name
    assert jars_of() == cached.as_uri()
    assert cached.read_bytes() == b"jar"
    shutil.rmtree(tmp_path / "maven")
    assert jars_of(**{"spark.jars": "mine.jar"}) == f"mine.jar,{cached.as_uri()}"
    assert caplog.text.count("1 GB") == 1


def test_a_damaged_jar_is_not_kept(published, tmp_path):
    published.write_bytes(b"ja")
    with pytest.raises(InputError, match=r"could not be fetched \(.*sha1.*--conf spark.jars=FILE"):
        jars_of()
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_nothing_is_fetched_for_the_cpu_or_where_a_jar_is_named(published, tmp_path):
    assert jars_of("cpu") is None
    assert jars_of(**{"spark.jars": str(published)}) == str(published)
    (tmp_path / "spark-defaults.conf").write_text(f"spark.jars  {published}\n")
    assert jars_of() is None
    assert not (tmp_path / "cache").exists()
