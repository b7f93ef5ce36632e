"""Choosing the fused parse, once it has shown on every device that it reads as the tensor code does."""

from __future__ import annotations

from typing import Any

import numpy as np

from clickprep_core.progress import log
from clickprep_core.text.dialect import Columns
from preproc.engines.torch.devices import Device, Devices
from preproc.engines.torch.parsing import LineLayout, Parse, PlainLines, parse_with_tensors

_NUMBERS = ("", "0", "7", "-1", "-16", "-17", "007", "983", "984", "99999999", "123456789", "2.5", "-", "NA")
_TOKENS = ("", "a", "0f3c9a7e", "~", "10", "Tree7", "v1.5")
# Enough lines for several blocks of each kernel.
_PLAIN = "".join(
    f"{row % 2}\t{_NUMBERS[row % 14]}\tunused\t{_TOKENS[row % 7]}\t{row:x}" + ("\n" if row % 3 else "\r\n")
    for row in range(500)
)
_LAST_LINES = (
    "1\t1\t\ta\tb\n",
    "1\t1\t\ta\tlonger-than-a-word\n",
    "2\t1\t\ta\tb\n",
    '1\t1\t\t"a"\tb\n',
    "1\t1\t\té\tb\n",
    "1\t1\t\t7.0\tb\n",
    "1\t1\t\tTrue\tb\n",
    "1\t1\t\ta\n1\t1\t1\t\ta\tb\n",
)


def choose_parse(is_fused: bool, devices: Devices) -> Parse:
    if not is_fused:
        return parse_with_tensors
    try:
        from preproc.engines.torch.parse_kernels import parse_with_kernels

        if all(_agrees(parse_with_kernels, device) for device in devices.all):
            return parse_with_kernels
        cause = "Triton's kernels misread a test block"
    except Exception as error:  # it may be missing, or lack a C compiler or support for this GPU
        first_line = f"{type(error).__name__}: {error}".splitlines()[0]
        cause = f"Triton cannot run here ({first_line})"
    log.warning(f"{cause}, so slower tensor code parses the text; --conf fused_parse=false skips this check")
    return parse_with_tensors


def _agrees(parse: Parse, device: Device) -> bool:
    layout = LineLayout.of("\t", 5, Columns(labels=(0,), numbers=(1,), tokens=(4, 3)), ".", 1000, device)
    texts = (device.upload(np.frombuffer((_PLAIN + line).encode(), np.uint8).copy()) for line in _LAST_LINES)
    return all(as_lists(parse(text, layout)) == as_lists(parse_with_tensors(text, layout)) for text in texts)


def as_lists(lines: PlainLines | None) -> list[Any] | None:
    """For comparing."""
    return lines and [None if own is None else own.tolist() for own in (*lines[:-1], *lines.tokens)]
