"""`--explain-gpu`: what the RAPIDS Accelerator would run on a GPU, and what it would not. It needs none.

Plans are made on the driver, whatever the cluster. So a local Spark with the user's settings runs the job's
queries on the first rows of each log, and the plugin, in its explain-only mode, judges every one.
"""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.location import local_path
from clickprep_core.tasks import Result
from clickprep_core.text.source import Source
from preproc.engines.placement import Placement
from preproc.engines.spark import settings
from preproc.engines.spark.cluster import Cluster
from preproc.engines.spark.gpu import with_plugin_jar
from preproc.engines.spark.launch import PLUGIN_LOG, started_session
from preproc.engines.spark.rows import read_rows
from preproc.engines.spark.scan import LineFormat
from preproc.engines.spark.session import cluster_on
from preproc.engines.spark.sql_engine import SqlEngine
from preproc.logs.log import Log
from preproc.pipeline.executors import encode
from preproc.pipeline.fused import fused_job
from preproc.pipeline.records import Run
from preproc.planning.options import Paths
from preproc.planning.plan import Plan
from preproc.planning.planner import plan
from preproc.work.scratch import Scratch

_SAMPLE_ROWS = 1000
_EXPLAIN_ONLY = {
    settings.PLANS: "sql",
    settings.PLUGIN_MODE: "explainOnly",
    "spark.rapids.sql.explain": "ALL",
    # Under adaptive execution, this mode reports fall-backs of broadcast joins that a GPU would run.
    "spark.sql.adaptive.enabled": "false",
}
_JAVA_OPTIONS = "spark.driver.extraJavaOptions"
# An entry is a mark, a kind and a class, such as `*Exec <SortExec>`. The SQL after it may hold line breaks.
_ENTRY = re.compile(r"^ *([*!^@#])(\w*) <([\w$]+)>", re.MULTILINE)
_REASON = re.compile(r"(?:run on GPU|CPU bridge) (?:because|but) (.*)")
_MOST_REASON_CHARACTERS = 300


@dataclass(frozen=True)
class Verdicts:
    on_gpu: Sequence[str]  # operators
    on_cpu: Sequence[str]  # operators and expressions, each with the plugin's reason

    @classmethod
    def of(cls, explanation: str) -> Verdicts:
        """The marks: * on the GPU, ! not, ^ on the CPU inside a GPU operator, @ could be, # dropped."""
        on_gpu, on_cpu = set(), []
        parts = _ENTRY.split(explanation)
        for mark, kind, name, text in zip(parts[1::4], parts[2::4], parts[3::4], parts[4::4], strict=True):
            if (mark, kind) == ("*", "Exec"):
                on_gpu.add(name.removesuffix("Exec"))
            elif mark in "!^" or (mark, kind) == ("@", "Exec"):
                reason = found[1] if (found := _REASON.search(text)) else text.strip()
                on_cpu.append(f"{name.removesuffix('Exec')}: {reason[:_MOST_REASON_CHARACTERS]}")
        return cls(sorted(on_gpu), list(dict.fromkeys(on_cpu)))


@dataclass(frozen=True)
class Explanation:
    stages: dict[str, Verdicts]
    converted: list[str]  # the logs that Spark's own scan does not take
    has_features: bool = False  # then Python tasks read the logs, and only tokens reach the plans

    @property
    def has_fallbacks(self) -> bool:
        return any(verdicts.on_cpu for verdicts in self.stages.values())

    def describe(self) -> str:
        lines = []
        for name, verdicts in self.stages.items():
            lines += [name, f"  GPU: {', '.join(verdicts.on_gpu) or 'nothing'}"]
            lines += [f"  CPU: {fallback}" for fallback in verdicts.on_cpu]
        if self.has_features:
            lines += ["derive and convert", "  CPU, by design: the recipe's features"]
        if self.converted:
            others = f" and {len(self.converted) - 1} more" if self.converted[1:] else ""
            lines.append("convert")
            lines.append(f"  CPU, by design: {self.converted[0]}{others}, not being plain, clean text")
        return "\n".join([*lines, "vocabulary, shuffle and write", "  CPU, by design"])


@dataclass(frozen=True)
class _ListeningCluster(Cluster):
    """A cluster that collects what the plugin logs during each query."""

    plugin_log: TextIO
    said: defaultdict[str, str]  # by stage

    def query(self, name: str, action: Callable[[], Result]) -> Result:
        result = super().query(name, action)
        self.said[name] += self.plugin_log.read()
        return result


def explain_gpu(inputs: Paths, output: str | Path, **options: Any) -> Explanation:
    """Take the arguments of `prepare`, but write nothing to `output`."""
    if options.get("engine") not in (None, "spark"):
        raise InputError("--explain-gpu applies to the spark engine; pass --engine spark")
    conf = {**(options.get("conf") or {}), **_EXPLAIN_ONLY}
    local: dict[str, Any] = {"engine": "spark", "device": "gpu", "cluster": "local[2]", "conf": conf}
    planned = plan(inputs, output, **options | local)
    is_fused = fused_job(planned.pipeline) is not None  # only then may Spark read the logs itself
    with tempfile.TemporaryDirectory(prefix="clickprep-explain-") as name:
        folder = Path(name)
        logs = (
            _first_rows(log, folder / f"log-{index}") if is_fused else _limited(log)
            for index, log in enumerate(planned.logs)
        )
        said, scanned = _run_queries(planned.with_logs(logs), folder)
    stages = {name: Verdicts.of(text) for name, text in said.items()}
    for name, verdicts in stages.items():
        if not verdicts.on_gpu and not verdicts.on_cpu:
            raise ClickprepError(
                f"the RAPIDS Accelerator said nothing about stage `{name}`; is the jar NVIDIA's?"
            )
    if not is_fused:
        return Explanation(stages, [], has_features=True)
    names = [log.source.name for index, log in enumerate(planned.logs) if index not in scanned]
    return Explanation(stages, names)


def _first_rows(log: Log, copy: Path) -> Log:
    """Spark's scan takes only whole files, so a log that it may take is copied in part."""
    if LineFormat.of(log) is None:
        return _limited(log)
    with local_path(log.source.location).open("rb") as lines:
        copy.write_bytes(b"".join(islice(lines, _SAMPLE_ROWS)))
    return replace(log, source=Source.at(copy), estimated_rows=_SAMPLE_ROWS)


def _limited(log: Log) -> Log:
    rows = min(log.max_rows or _SAMPLE_ROWS, _SAMPLE_ROWS)
    return replace(log, max_rows=rows, estimated_rows=rows)


def _logging_to_file(placement: Placement) -> Placement:
    """Our option comes last, so that a logging configuration of the user's cannot hide the verdicts."""
    ours = settings.logging_option("log4j2-explain.properties")
    options = f"{placement.settings.get(_JAVA_OPTIONS, '')} {ours}"
    return replace(placement, settings={**placement.settings, _JAVA_OPTIONS: options})


def _run_queries(planned: Plan, folder: Path) -> tuple[dict[str, str], set[int]]:
    """Give what the plugin said in each stage, and the logs that Spark scanned."""
    placement = with_plugin_jar(replace(_logging_to_file(planned.placement), scratch=folder))
    file = folder / PLUGIN_LOG
    file.touch()
    with started_session(placement, file) as session, file.open(errors="replace") as plugin_log:
        plain = cluster_on(session, placement)
        cluster = _ListeningCluster(plain.session, plain.executors, plugin_log, defaultdict(str))
        scratch = Scratch(folder, "broadcast")
        job = fused_job(planned.pipeline)
        scanned = set(read_rows(cluster, job, scratch).scan.pieces) if job else set()
        encode(planned.pipeline, Run(SqlEngine.on(cluster), scratch, folder))
        # A sample's vocabularies are all small. Those of the whole job may need the shuffled join.
        cluster.session.conf.set("spark.sql.autoBroadcastJoinThreshold", -1)
        encode(planned.pipeline, Run(SqlEngine.on(cluster), Scratch(folder / "again", "shuffled"), folder))
    return cluster.said, scanned
