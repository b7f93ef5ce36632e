"""The Triton kernels without a GPU: interpreted, compiled, and left aside when they cannot be trusted."""

import os
import subprocess
import sys
from unittest.mock import patch

import pytest

import clickprep
from benchmarks.gpu_check import KERNEL_CHECKS, ROOT
from tests.reference import contents, like_criteo, make_rows, write_log

pytestmark = pytest.mark.torch

KERNELS = "preproc.engines.torch.parse_kernels"


def test_under_the_interpreter_they_equal_the_tensor_code(tmp_path):
    flags = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "checks"]
    command, environment = [sys.executable, "-m", "pytest", *flags, KERNEL_CHECKS], {"TRITON_INTERPRET": "1"}
    assert subprocess.run(command, cwd=ROOT, env=os.environ | environment).returncode == 0


@pytest.mark.parametrize("capability", [80, 90])
def test_they_compile_for_the_arguments_that_they_are_given(tmp_path, monkeypatch, capability):
    import torch
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    from clickprep_core.text.dialect import Columns
    from preproc.engines.torch.parse_kernels import parse_with_kernels
    from preproc.engines.torch.parsing import LineLayout

    compiled = {}

    def compile_in_place_of_launching(kernel, *arguments, num_warps, **_):
        signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=True))
        target = GPUTarget("cuda", capability, 32)
        made = triton.compile(ASTSource(kernel, signature), target, {"num_warps": num_warps})
        compiled[made.name] = made.asm["cubin"][:4]
        if made.name == "count_fields":
            arguments[-1].fill_(3)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(JITFunction, "run", compile_in_place_of_launching)
    on_the_cpu = type("Device", (), {"tensor": staticmethod(torch.from_numpy)})
    layout = LineLayout.of("\t", 3, Columns(labels=(0,), numbers=(1,), tokens=(2,)), ".", 1000, on_the_cpu)
    parse_with_kernels(torch.tensor(list(b"0\t1\ta\n"), dtype=torch.uint8), layout)
    assert compiled == dict.fromkeys(["count_fields", "find_fields", "read_fields"], b"\x7fELF")


@pytest.fixture
def prepare(tmp_path, device, caplog):
    def prepare_and_compare(fused_parse):
        """Give what was said about the parse."""
        log = write_log(tmp_path / "log", make_rows(300, 0, dense=2, tokens=3))
        conf = {"fused_parse": fused_parse}
        manifest = clickprep.prepare(
            log, tmp_path / "ours", **like_criteo(2), engine="torch", device=device, conf=conf
        )
        clickprep.prepare(log, tmp_path / "local", **like_criteo(2))
        assert contents(tmp_path / "ours") == contents(tmp_path / "local")
        assert manifest.shared_reader_rows == 0
        return [message for message in caplog.messages if "Triton" in message]

    return prepare_and_compare


def test_without_triton_it_says_so_and_goes_on(prepare):
    with patch.dict(sys.modules, triton=None):
        sys.modules.pop(KERNELS, None)
        [message] = prepare(True)
    assert message.startswith("Triton cannot run here (ModuleNotFoundError")


@pytest.mark.parametrize("part", ["labels", "places", "lengths", "tokens", "checks"])
def test_kernels_that_misread_are_not_used(prepare, part):
    from preproc.engines.torch.parsing import parse_with_tensors

    def misreading(text, layout):
        lines = parse_with_tensors(text, layout)
        if part == "checks":
            return lines or parse_with_tensors(text[: text.tolist().index(10) + 1], layout)
        if lines:
            (lines.tokens.words if part == "tokens" else getattr(lines, part))[-1] += 1
        return lines

    with patch(f"{KERNELS}.parse_with_kernels", misreading):
        [message] = prepare(True)
    assert message.startswith("Triton's kernels misread a test block, so slower tensor code parses the text")


@pytest.mark.parametrize("off", [False, "false", "False"])
def test_they_can_be_turned_off(prepare, off):
    with patch(f"{KERNELS}.parse_with_kernels") as kernels:
        assert prepare(off) == []
    kernels.assert_not_called()
