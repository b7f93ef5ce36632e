"""Triton's kernels read as the tensor code does.

test_fused_parse.py runs this under Triton's interpreter, which must be chosen before Triton is imported.
`make gpu-check` runs it on the GPU.
"""

import os
import random
from unittest.mock import patch

import numpy as np
import pytest
import torch

import clickprep
from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from preproc.engines.torch import parse_kernels
from preproc.engines.torch.budget import Budget
from preproc.engines.torch.devices import Devices
from preproc.engines.torch.parsing import LineLayout, parse_with_tensors
from preproc.engines.torch.self_check import as_lists, choose_parse
from tests.reference import as_text, contents, like_criteo, make_rows, write_days

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "gpu"
NUMBERS = ["", "0", "7", "-0", "007", "-16", "-17", "983", "984", "99999999", "-9999999", "000000001", "2.0"]
NUMBERS += ["NA", "-", "1-", "--1", "1/", "1:", "\x7f", "True"]
SHORT_TOKENS = ["", "a", "0", "10", "abcdefgh", "~", "\x7f", "#", "v1.5", "1.01", "Tree7", "Fals", "1."]
LONG_TOKENS = ["abcdefghi", "abcdefgh" * 2, "x" * 5000]
ODD = [
    "a b",
    '"a"',
    "é",
    "\x00",
    "\x1f",
    "!",
    "a\rb",
    "7.0",
    "7,00",
    "True",
    "FALSE",
    "x" * 20 + ".0000000000",
    "2",
]


@pytest.fixture(scope="module")
def devices():
    return Devices(Budget((torch.device(DEVICE.replace("gpu", "cuda:0")),), 1, 1 << 30, 1 << 30, 1))


@pytest.fixture
def parse_both(devices):
    def parse(text, width, columns, separator="\t", decimal="."):
        [device] = devices.all
        layout = LineLayout.of(separator, width, columns, decimal, 1000, device)
        uploaded = device.upload(np.frombuffer(text.encode(), np.uint8).copy())
        lines = parse_kernels.parse_with_kernels(uploaded, layout)
        assert as_lists(lines) == as_lists(parse_with_tensors(uploaded, layout))
        return lines

    return parse


def test_the_self_check_accepts_them(devices):
    assert choose_parse(True, devices) is parse_kernels.parse_with_kernels


def test_random_lines(parse_both):
    plain = 0
    for seed in range(100):
        draw = random.Random(seed)
        width = draw.choice([1, 2, 5, 16, 40, 1100])
        roles = draw.choices(["numbers", "tokens", "unused"], [3, 3, 1], k=width)
        roles[draw.randrange(width)] = draw.choice(["labels", "labels", "tokens"])
        values = {"labels": "01", "numbers": NUMBERS, "unused": ["7.0", "", "x" * 9]}
        values["tokens"] = SHORT_TOKENS * 20 + draw.choice([[], LONG_TOKENS])
        rows = [
            [draw.choice(values[role]) for role in roles] for _ in range(draw.randint(1, 2 + 1500 // width))
        ]
        if draw.random() < 0.4:
            draw.choice(rows)[draw.randrange(width)] = draw.choice(ODD)
        at = {
            role: [at for at, own in enumerate(roles) if own == role]
            for role in ("labels", "numbers", "tokens")
        }
        columns = Columns(**{role: tuple(draw.sample(own, len(own))) for role, own in at.items()})
        separator = draw.choice("\t;| \x01")
        text = as_text(rows, separator, draw.choice(["\n", "\r\n"]))
        plain += parse_both(text, width, columns, separator, draw.choice([None, ".", ","])) is not None
    assert 30 < plain < 90


@pytest.mark.parametrize("place", [0, 700])
@pytest.mark.parametrize(
    "lines",
    [
        *(f"1\t1\t{odd}\n" for odd in ODD[:-1]),
        *("2\t1\ta\n", "\t1\ta\n", "10\t1\ta\n", "/\t1\ta\n", "1\t1\r\ta\n", "1\t1\ta\r\r\n"),
        *("\n", "\n\n\n", "1\t1\n", "1\t1\n1\t1\t1\ta\n", "1\t1\ta\t1\t1\ta\n"),
    ],
)
def test_one_unusual_line_refuses_the_block(parse_both, lines, place):
    text = "0\t7\ta\n" * place + lines + "0\t7\ta\n" * (700 - place)
    assert parse_both(text, 3, Columns(labels=(0,), numbers=(1,), tokens=(2,)), decimal=",") is None


def test_what_a_line_becomes(parse_both):
    lines = parse_both("1\t-3\t\t2.5\tab\r\n", 5, Columns(labels=(0,), numbers=(1, 2, 3), tokens=(4,)))
    assert (lines.labels.tolist(), lines.places.tolist()) == ([1], [[13, 1000, -1]])
    assert bytes(lines.tokens.spelled()[1].tolist()) == b"ab"


@pytest.mark.parametrize("line", ["\t\n", "\t\r\n", "a\t" + "b" * (MAX_LINE_BYTES - 2) + "\n"], ids=len)
def test_blank_and_overlong_lines_are_left_to_the_shared_reader(parse_both, line):
    assert parse_both("a\tb\n" + line, 2, Columns(tokens=(0, 1))) is None


def test_a_job_gives_the_local_engine_s_bytes(tmp_path):
    days = [make_rows(400, seed, dense=2, tokens=6) for seed in range(3)]
    days[1][200][4], days[2][100][1] = "two words", "2.5"
    logs, options = write_days(tmp_path / "logs", days), like_criteo(2)
    conf = {"device_memory": "8MB", "fused_parse": True}
    with patch("preproc.engines.torch.self_check.log.warning") as warned:
        manifest = clickprep.prepare(
            logs, tmp_path / "ours", **options, engine="torch", device=DEVICE, conf=conf
        )
    warned.assert_not_called()
    assert 0 < manifest.shared_reader_rows <= 400
    clickprep.prepare(logs, tmp_path / "local", **options)
    assert contents(tmp_path / "ours") == contents(tmp_path / "local")
