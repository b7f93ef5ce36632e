"""Checks: records of what makes a result wrong, and the gate at which a finding stops a run.

The command line reads the names, so this imports no NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, get_args

from clickprep_core.errors import InputError, column_title, errors_in, first_few, printable
from clickprep_core.progress import log
from clickprep_core.settings import require_known

CheckName = Literal[
    "label-leak", "future-in-train", "split-names", "file-order", "same-file", "cut-file",
    "empty-split", "tokens-lost", "dense-lost", "misread", "no-match", "trainer",
]  # fmt: skip
CHECK_NAMES: tuple[str, ...] = get_args(CheckName)
ALLOW_HELP = f"Go on though this check fires: {', '.join(CHECK_NAMES)}. Repeatable."
_MOST_SPELLED_OUT = 4  # of one record's findings; the others are only named

Subject = TypeVar("Subject")
# One thing that a test has found: its `place` (a column or a file) and the fields of the message. If `is_excused`
# is true, as when a small log may explain it, the finding is only a notice.
Facts = Mapping[str, Any]
Test = Callable[[Subject], Iterable[Facts]]


@dataclass(frozen=True)
class Finding:
    check: str | None  # None for a notice about a result that is right
    place: str
    message: str
    remedy: str

    def __str__(self) -> str:
        name = f" [{self.check}]" if self.check else ""
        return printable(f"{self.place}: {self.message}{name}. {self.remedy}")


@dataclass(frozen=True)
class Check(Generic[Subject]):
    """One way in which a result can be wrong. `--allow` allows all checks that share a name."""

    name: CheckName | None  # None makes it a notice, which stops nothing
    test: Test[Subject]  # its docstring says when it fires, for the docs
    message: str  # a template for `str.format`
    remedy: str
    stops_criteo: bool = False  # if not, it is only a notice under Criteo's rules

    def findings(self, subject: Subject) -> list[Finding]:
        return [
            Finding(
                None if facts.get("is_excused") else self.name,
                column_title(facts["place"]),
                self.message.format_map(facts),
                self.remedy,
            )
            for facts in self.test(subject)
        ]


class Checks(list[Check[Subject]]):
    """The checks that look at one kind of subject."""

    def add(
        self, name: CheckName | None, message: str, remedy: str, stops_criteo: bool = False
    ) -> Callable[[Test[Subject]], Test[Subject]]:
        """Make a decorator that adds a check, with the decorated function as its test."""

        def with_test(test: Test[Subject]) -> Test[Subject]:
            self.append(Check(name, test, message, remedy, stops_criteo))
            return test

        return with_test

    def findings(self, subject: Subject) -> list[Finding]:
        return [finding for check in self for finding in check.findings(subject)]


@dataclass
class Gate:
    """Stops one run at any finding that its user has not allowed, and keeps the others for the manifest."""

    allowed: Sequence[str] = ()
    is_criteo: bool = False
    has_recipe: bool = True  # whether the command takes one
    passed: list[Finding] = field(default_factory=list)

    def require(self, checks: Checks[Subject], subject: Subject) -> None:
        """Raise one InputError for all findings that stop the run. No finding is reported twice."""
        stopping = []
        for check in checks:
            new = [each for each in check.findings(subject) if each not in self.passed]
            faults = [each for each in new if each.check and (check.stops_criteo or not self.is_criteo)]
            if notices := [each for each in new if each not in faults]:
                log.warning(f"{_spelled_out(notices)}. {check.remedy}")
            if faults and check.name not in self.allowed:
                in_recipe = f", or in a recipe `allow: [{check.name}]`" * self.has_recipe
                way_on = f"To go on as it is, pass --allow {check.name}{in_recipe}"
                stopping.append(f"{_spelled_out(faults)}.\n  {check.remedy}.\n  {way_on}")
            elif faults:
                log.info(f"allowed as {check.name}: {_spelled_out(faults)}")
            self.passed += new
        if stopping:
            raise InputError("\n".join(stopping))


def allowed_checks(setting: str | Iterable[str] | None) -> tuple[str, ...]:
    """Read the setting `allow`: a name, names with commas, or a list of either."""
    listed = [setting] if isinstance(setting, str) else setting or ()
    parts = ",".join(map(str, listed)).split(",")
    names = tuple(part.strip().lower().replace("_", "-") for part in parts if part.strip())
    with errors_in("allow"):
        require_known(names, CHECK_NAMES, "check")
    return names


def _spelled_out(found: Sequence[Finding]) -> str:
    lines = [f"{each.place}: {each.message}" for each in found[:_MOST_SPELLED_OUT]]
    if others := [each.place for each in found[_MOST_SPELLED_OUT:]]:
        lines.append(f"likewise {first_few(others)}")
    return "\n".join(map(printable, lines))
