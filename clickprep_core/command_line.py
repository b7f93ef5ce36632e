"""How every entry point runs: messages on standard error, signals, and the exit status."""

from __future__ import annotations

import atexit
import errno
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from clickprep_core.checks import ALLOW_HELP
from clickprep_core.errors import ClickprepError, InputError, printable
from clickprep_core.progress import log

sync_option = click.option(
    "--sync/--no-sync",
    default=True,
    help="Wait until the output is on the disk, so that it survives a power cut.  [default: sync]",
    show_default=False,
)

allow_option = click.option("--allow", multiple=True, metavar="CHECK", help=ALLOW_HELP)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + _safe(record.getMessage())


def run_command(command: click.Command, arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `command` and exit: 0 on success, 2 for bad usage or input, 1 for anything else."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many long-lived objects. Searching them for cycles only slows the start and the exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    try:
        sys.exit(command.main(arguments, standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        _fail("stopped; run the same command again to go on", 1)
    except ClickprepError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _fail(f"{error}; free some space and run the same command again" if is_full else str(error), 1)


def _skip_last_collection() -> None:
    """Triton, which PyTorch loads, would report at length each of its objects that was not freed."""
    if "triton" not in sys.modules:
        gc.freeze()


def _safe(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {_safe(message)}", err=True)
    sys.exit(status)
