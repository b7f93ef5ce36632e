"""Running a command inside the test's process, with the statuses and messages that a user gets."""

import gc
import io
import os
import signal
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from clickprep.cli import cli
from clickprep_core import process
from clickprep_core.command_line import run_command
from clickprep_core.progress import log


def run(*arguments, command=cli):
    """Leaves the process's logging, signals, garbage collector and environment as they were."""
    level, thresholds, output, errors = log.level, gc.get_threshold(), io.StringIO(), io.StringIO()
    with (
        patch.multiple(log, handlers=[], propagate=False),
        patch.object(signal, "signal"),
        patch.dict(os.environ),
        patch.object(process, "_is_dedicated", True),  # so Polars reads Parquet, as in the command's own
        redirect_stdout(output),
        redirect_stderr(errors),
        pytest.raises(SystemExit) as stopped,
    ):
        try:
            run_command(command, list(map(str, arguments)))
        finally:
            log.setLevel(level)
            gc.set_threshold(*thresholds)
    return CompletedProcess(arguments, stopped.value.code or 0, output.getvalue(), errors.getvalue())


def outcome(*arguments):
    """The exit status, standard output and standard error."""
    done = run(*arguments)
    return done.returncode, done.stdout, done.stderr
