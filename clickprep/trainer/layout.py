"""How a model takes a dataset's features and labels. A checkpoint carries this beside the weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from clickprep.trainer.settings import Settings
from clickprep.trainer.targets import Target
from transcode.batch import Schema


@dataclass(frozen=True)
class ModelLayout:
    targets: tuple[Target, ...]  # one for each output
    tables: tuple[int, ...]  # for each slot, the index of its embedding table
    padded: tuple[bool, ...]  # for each slot, whether id 0 stands for no item

    @classmethod
    def of(cls, schema: Schema, targets: tuple[Target, ...]) -> ModelLayout:
        """Give the slots of one vocabulary one table, and take lists of a fixed length as padded."""
        owners = [slot.vocabulary or index for index, slot in enumerate(schema.slots)]
        numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        padded = tuple(slot.min_hot == slot.max_hot > 1 for slot in schema.slots)
        return cls(targets, tuple(numbers[owner] for owner in owners), padded)

    def table_rows(self, cardinalities: Sequence[int], settings: Settings) -> list[int]:
        rows = [0] * len(set(self.tables))
        for table, cardinality in zip(self.tables, cardinalities, strict=True):
            rows[table] = max(rows[table], min(cardinality, settings.max_table_size or cardinality))
        return rows
