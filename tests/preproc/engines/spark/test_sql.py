"""The SQL plans, beyond the core of the conformance suite. A query takes seconds, so each test covers much."""

import errno
import json
import math
import random
import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.keys import token_of
from clickprep_core.text.source import Source
from preproc.engines.contract import Job, start_engine
from preproc.engines.placement import resolve_placement
from preproc.features.fused import NoValues
from preproc.features.limits import TokenLimit
from preproc.logs.log import Log, Shard
from preproc.logs.readers.parquet.reader import ParquetReader
from preproc.logs.readers.text import DelimitedReader
from preproc.logs.source import LogSource
from preproc.logs.splits import SplitRule
from preproc.logs.values import ValueRules
from preproc.vocabulary.files import write_vocabulary
from preproc.work.receipts import ResumableTask
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardReport
from tests.preproc.engines.spark_setups import SQL
from tests.reference import (
    assert_follows_rules,
    contents,
    like_criteo,
    make_rows,
    vocabulary,
    write_days,
    write_log,
)

pytestmark = pytest.mark.spark

GOOD = b"1\t5\ta\tb\n"
CLEAN_LINES = [
    b"0\t\t\t",
    b"1.0\t-0\t a b \t ",
    b"0\t007\t\\N\tnull",
    b"0\t-999999999999999\t#x\t\\",
    b"0\t0.1\t'a\tb,;|",
    b"0\t-1234567.12345678\t00\t0",
    b"0\t260.0\ta\tb\r",
    b"0\t1\t" + b"x" * 100_000 + b"\tb",
]
# Lines that Spark's reader, its casts or Java's patterns would take in their own way.
ODD_LINES = [
    *(b"", b" ", b"\t\t\t", b"\r", b"1\t5\ta", b"1\t5\ta\tb\t", b"1\t5\ta\n\n1\t5\ta\tb\t"),
    *(b'"1\t5\ta\tb"', b'"1\t5\ta\tb', b'1\t5\t"a"\tb', b'1\t5\ta\t"b', b'""1\t5\ta\tb'),
    *(b"1\t5\ta\tb\x01c", b"1\t5\ta\tb\x01", b"1\t5\ta\tb\x00", b"\x001\t5\ta\tb", b"1\t5\ta\tb\r1\t5\ta\tb"),
    *(b"1\t5\ta\r\tb", b"1\t5\ta\tb\xe2\x80\xa8", b"1\t5\ta\tb\xc2\x85", b"1\t5\ta\t\xf0\x9f\x98"),
    b"\xef\xbb\xbf1\t5\ta\tb",
    *(label + b"\t5\ta\tb" for label in (b"", b"0.5", b"256", b"true", b"1.", b"#1")),
    *(b"1\t" + n + b"\ta\tb" for n in (b"-", b".", b"5d", b"0x10", b"1e3", b"NaN", b"Infinity", b"1.2.3", b"9" * 19)),
]  # fmt: skip


def engine_on(session, **conf):
    return start_engine(resolve_placement(engine="spark", cluster=session, conf=SQL | conf))


def damaged_lines(count):
    draw = random.Random(0)
    for _ in range(count):
        line = bytearray(b"1\t-25.5\tab\tcd")
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(line) + 1)
            line[at : at + draw.randrange(2)] = draw.choices(
                b'\t\t\r\n "\\\x00\x01\xff-.019e#', k=draw.randrange(2)
            )
        yield bytes(line)


def log_at(path):
    return Log(
        Source.at(path), DelimitedReader(Dialect("\t", 4)), 3, ValueRules(), Columns((0,), (1,), (2, 3))
    )


def shared_reading(log, folder):
    return [
        (
            label,
            None if math.isnan(number) else number,
            *(token_of(key, block.text).decode() for key in block.keys[:, row]),
        )
        for block in Shard(log, 0).blocks(ShardReport(), folder / "bad")
        for row, ([label], [number]) in enumerate(
            zip(block.labels.tolist(), block.numbers.tolist(), strict=True)
        )
    ]


def test_spark_vouches_only_for_logs_that_it_reads_as_the_shared_reader_does(session, tmp_path):
    from preproc.engines.spark.scan import scan_logs

    logs = []
    for index, line in enumerate([*CLEAN_LINES, *ODD_LINES, *damaged_lines(60)]):
        (tmp_path / str(index)).write_bytes(GOOD + line + b"\n" + GOOD)
        logs.append(log_at(tmp_path / str(index)))
    with engine_on(session) as engine:
        scan = ResumableTask(tmp_path / "scan", partial(scan_logs, engine.cluster, logs))()

    assert set(scan.pieces) & set(range(len(CLEAN_LINES) + len(ODD_LINES))) == set(range(len(CLEAN_LINES)))
    assert len(scan.pieces) > len(CLEAN_LINES) + 10
    [frame] = scan.frames(engine.cluster)
    scanned = sorted(frame.collect(), key=lambda row: row["row"])
    for index, [piece] in scan.pieces.items():
        rows = [row for row in scanned if row["piece"] == piece.number]
        found = [(row["number_0"], row["number_1"], row["token_0"], row["token_1"]) for row in rows]
        assert found == shared_reading(logs[index], tmp_path)


def test_clean_text_is_scanned_in_order_whatever_its_names(session, tmp_path, monkeypatch):
    from preproc.engines.spark import rows as stage

    monkeypatch.setattr(stage, "convert", None)
    rows, header = make_rows(900, dense=2, tokens=3), ["label", "I1", "I2", "C1", "C2", "C3"]
    odd = tmp_path / "_a, [b] {c} *?%20 é=:"
    logs = [
        write_log(odd / "_hidden.gz", [header, *rows[:300]], separator="|"),
        write_log(odd / ".dot.bz2", [header, *rows[300:700]], separator=",", newline="\r\n"),
        write_log(odd / "a:b*", [row[::-1] for row in [header, *rows[700:]]], separator=";"),
    ]
    small_pieces = {"spark.sql.files.maxPartitionBytes": 4000, "spark.sql.files.openCostInBytes": 0}
    spark = {"engine": "spark", "cluster": session, "conf": SQL | small_pieces}
    named = {"train": logs[0], "test": logs[1], "validation": logs[2]}
    clickprep.prepare([], odd / "dataset", **named, frequency_limit=2, dense_log=True, **spark)
    assert_follows_rules(odd / "dataset", rows, (300, 400), dense=2, limit=2, counted=300)


def test_ranking_is_spread_over_tasks_and_large_vocabularies_are_not_broadcast(
    session, tmp_path, monkeypatch
):
    from preproc.engines.spark import sql_engine

    ranked, rank_tokens = [], sql_engine.rank_tokens

    def watched(cluster, rows, limits, task):
        result = rank_tokens(cluster, rows, limits, task)
        ranked.extend(pq.read_table(file) for file in task.draft.glob("table/*.parquet"))
        return result

    monkeypatch.setattr(sql_engine, "rank_tokens", watched)
    draw = random.Random(0)
    rows = [
        ["0", draw.choice("ab"), f"t{draw.randrange(900)}", f"u{draw.randrange(600)}"] for _ in range(2000)
    ]
    conf = SQL | {
        "spark.sql.shuffle.partitions": 5,
        "spark.sql.adaptive.coalescePartitions.enabled": False,
        "spark.sql.files.maxRecordsPerFile": 200,
        "spark.sql.autoBroadcastJoinThreshold": "10k",
    }
    options = {**like_criteo(0), "frequency_limit": "1,3:3", "max_cardinality": "2:500"}
    log = write_log(tmp_path / "log", rows)
    clickprep.prepare(log, tmp_path / "spark", engine="spark", cluster=session, conf=conf, **options)
    clickprep.prepare(log, tmp_path / "local", **options)

    assert contents(tmp_path / "spark") == contents(tmp_path / "local")
    assert len(vocabulary(tmp_path / "spark", 1)) == 499
    tasks = {row["position"] >> 33 for table in ranked for row in table.to_pylist() if row["column"] == 1}
    assert len(tasks) >= 3
    final_plan = last_final_plan(session)
    assert final_plan.count("BroadcastHashJoin LeftOuter") == 1
    assert "SortMergeJoin LeftOuter" in final_plan


def last_final_plan(session):
    session.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    description = (
        session._jsparkSession.sharedState().statusStore().executionsList().last().physicalPlanDescription()
    )
    return description.split("== Initial Plan ==")[0]


def test_a_saved_vocabulary_is_joined_and_a_very_common_token_is_split(session, tmp_path):
    rows = [["0", "hot" if number % 20 else f"t{number}"] for number in range(20_000)]
    conf = SQL | {
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.files.maxPartitionBytes": 40_000,
        "spark.sql.adaptive.advisoryPartitionSizeInBytes": "10k",
        "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "10k",
    }
    old = write_log(tmp_path / "old", rows[:10_000])
    clickprep.prepare(old, tmp_path / "fitted", **like_criteo(0), frequency_limit=1)
    run = partial(clickprep.prepare, write_log(tmp_path / "log", rows), vocabulary=tmp_path / "fitted")
    run(tmp_path / "spark", engine="spark", cluster=session, conf=conf)
    run(tmp_path / "local")
    assert "SortMergeJoin(skew=true) Inner" in last_final_plan(session)
    assert contents(tmp_path / "spark") == contents(tmp_path / "local")


def test_a_stream_of_tokens_comes_back_in_runs_with_ranks_from_one(session, tmp_path, monkeypatch):
    from preproc.engines.spark import sql_engine

    monkeypatch.setattr(sql_engine, "_RUN_BITS", 6)
    known = pa.record_batch({"token": [f"t{number}" for number in range(40)], "count": [1] * 40})
    write_vocabulary(tmp_path / "saved", [known], first=4)
    log = tmp_path / "log.parquet"
    pq.write_table(pa.table({"C1": [f"t{number % 50}" for number in range(640)]}), log)
    job = Job(
        LogSource(
            (Log(Source.at(log), ParquetReader(("C1",), 1), 640, ValueRules(), Columns(tokens=(0,))),),
            SplitRule.by_logs("", {"train": 1}),
        ),
        NoValues(),
        (TokenLimit(1),),
        saved_vocabulary=(tmp_path / "saved",),
    )
    conf = {
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.adaptive.coalescePartitions.enabled": False,
    }
    with engine_on(session, **conf) as engine:
        batches = [rows for part in engine.encode(job, Scratch(tmp_path, "x")).parts for rows in part.read()]
    ordinals = np.concatenate([rows.ordinals for rows in batches])
    assert sorted(ordinals.reshape(10, 64).tolist()) == np.arange(640).reshape(10, 64).tolist()
    ids = np.concatenate([rows.ids[0] for rows in batches])
    assert ids.tolist() == np.where(ordinals % 50 < 40, ordinals % 50 + 1, 0).tolist()


def test_each_finished_stage_is_kept_and_the_callers_session_is_left_as_it_was(
    session, tmp_path, monkeypatch
):
    from preproc.engines.spark import rows, sql_engine

    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = make_rows(200, dense=1, tokens=2)
    # A blank line has a log converted. The folder of the converted files looks like a pattern.
    days = write_days(tmp_path / "logs", [data[:50], [*data[50:100], [""]], [*data[100:], [""]]])
    dataset = tmp_path / "[a] {b,c} *?\\"
    run = partial(
        clickprep.prepare, days, dataset, **like_criteo(1), frequency_limit=2, engine="spark", conf=SQL
    )
    session.conf.set("spark.sql.ansi.enabled", "true")
    before = session.sql("set").collect()
    for failing, finished in [("rank_tokens", "scan_logs"), ("encode_rows", "rank_tokens")]:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(sql_engine, failing, disk_full)
            run()  # names no cluster, so it finds the running session
        monkeypatch.setattr(rows if finished == "scan_logs" else sql_engine, finished, disk_full)
        monkeypatch.setattr(rows, "convert", print)
    run()

    assert_follows_rules(dataset, data, (100, 50), dense=1, limit=2)
    assert json.loads((dataset / "manifest.json").read_text())["engine"] == "spark"
    assert session.sql("set").collect() == before
    assert session.sparkContext.getLocalProperty("spark.jobGroup.id") is None
    session.conf.unset("spark.sql.ansi.enabled")


def test_a_session_without_the_plugin_is_not_passed_off_as_a_gpu(session, tmp_path):
    log = write_log(tmp_path / "log", make_rows(10))
    with pytest.raises(clickprep.InputError, match="does not run the RAPIDS Accelerator"):
        clickprep.prepare(log, tmp_path / "dataset", engine="spark", device="gpu", cluster=session)
    with pytest.raises(clickprep.InputError, match=r"already runs a Spark on local\[2\]"):
        clickprep.prepare(log, tmp_path / "dataset", engine="spark", cluster="local[7]")


def test_a_bad_setting_is_named(session):
    with pytest.raises(clickprep.InputError, match="many"):
        engine_on(session, **{"spark.sql.shuffle.partitions": "many"}).__enter__()


def test_lines_are_matched_in_small_batches_that_the_plugin_can_halve(session, tmp_path, monkeypatch):
    from preproc.engines.spark import scan

    key, seen, write_table = "spark.rapids.sql.reader.batchSizeRows", [], scan.write_table

    def watched(frame, *others):
        seen.append((frame._jdf.queryExecution().executedPlan(), frame.sparkSession.conf.get(key)))
        write_table(frame, *others)

    monkeypatch.setattr(scan, "write_table", watched)
    log = write_log(tmp_path / "log", make_rows(5, dense=1, tokens=2))
    logs = [log_at(log)]
    with engine_on(session) as engine:
        ResumableTask(tmp_path / "scan", partial(scan.scan_logs, engine.cluster, logs))()
    [(physical, rows)] = seen
    text = physical.treeString(True, False, 1000, False, False)
    [matching] = [operator for operator in text.split("+- ") if "RLIKE" in operator]
    assert "monotonically_increasing_id" in text
    assert "monotonically_increasing_id" not in matching and "input_file" not in matching
    assert int(rows) == scan.LineFormat("\t", 4, False, Columns((0,), (1,), (2, 3)), False).gpu_batch_rows
    criteo = scan.LineFormat("\t", 40, False, Columns((0,), tuple(range(1, 14)), tuple(range(14, 40))), True)
    assert 40_000 < criteo.gpu_batch_rows < 60_000


def test_crlf_logs_are_vouched_for_by_a_reader_that_drops_the_cr(session, tmp_path, monkeypatch):
    """As cuDF's does. The second log also falls a byte a row short, but the bytes dropped are not CRs."""
    from preproc.engines.spark import scan

    read_lines, dropped = scan._read_lines, r"regexp_replace(line, '[\r\t]\\z', '') as line"
    monkeypatch.setattr(scan, "_read_lines", lambda *given: read_lines(*given).selectExpr(dropped))
    logs = [tmp_path / "crlf", tmp_path / "other"]
    logs[0].write_bytes(b"1\t5\ta\tb\r\n" * 3)
    logs[1].write_bytes(b"1\t5\ta\tb\t\n" * 3)
    logs = list(map(log_at, logs))
    with engine_on(session) as engine:
        assert list(
            ResumableTask(tmp_path / "scan", partial(scan.scan_logs, engine.cluster, logs))().pieces
        ) == [0]


@pytest.mark.parametrize("separator", "\t,;|")
def test_a_token_pattern_has_only_escapes_that_the_plugin_takes(separator):
    from preproc.engines.spark.scan import _TOKEN_PATTERNS

    pattern = _TOKEN_PATTERNS[separator]
    assert set(re.findall(r"\\(.)", pattern)) <= set("\\^-[]+.")
    matched = {chr(code) for code in range(256) if re.fullmatch(pattern, chr(code))}
    assert matched == set(map(chr, range(32, 127))) - {'"', separator}
