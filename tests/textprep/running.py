"""Running the text commands, and reading what they leave."""

from tests.commands import outcome
from tests.object_stores.memory import files_in
from tests.transcode.formats.example_decoder import examples


def text(command, *switches, **flags):
    return outcome("text", command, *switches, *(f"--{name}={value}" for name, value in flags.items()))


def succeeds(command, *switches, **flags):
    """Give the messages."""
    status, _, errors = text(command, *switches, **flags)
    assert status == 0, errors
    return errors


def refusal(folder, command, *switches, **flags):
    """Give the message of a run that must leave every file in `folder` as it was."""
    before = files_in(folder)
    status, _, errors = text(command, *switches, **flags)
    assert status == 2 and files_in(folder) == before, errors
    return errors


def records_in(path):
    return list(examples(path.read_bytes()))
