"""DLRM: a bottom MLP over the dense features, a table per categorical one, their interaction, a top MLP."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from clickprep.trainer.batches import AnyBatch, Bag
from clickprep.trainer.objective import Target
from clickprep.trainer.settings import Settings
from transcode.batch import Schema, table_owners

# The settings that decide what the weights mean; a checkpoint carries them.
MODEL_SETTINGS = (
    "embedding_dim",
    "bottom_mlp_sizes",
    "top_mlp_sizes",
    "interaction_op",
    "max_table_size",
    "hash_indices",
)


@dataclass(frozen=True)
class ModelLayout:
    """The outputs and the tables of a model, which its checkpoint carries."""

    targets: tuple[Target, ...]  # one for each output
    tables: tuple[int, ...]  # for each slot, the index of its embedding table
    padded: tuple[bool, ...]  # for each slot, whether id 0 stands for no item

    @classmethod
    def of(cls, schema: Schema, targets: tuple[Target, ...]) -> ModelLayout:
        """Give the slots of one vocabulary one table, and take lists of a fixed length as padded."""
        owners = table_owners(schema.slots)
        numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        padded = tuple(slot.is_padded for slot in schema.slots)
        return cls(targets, tuple(numbers[owner] for owner in owners), padded)

    def table_rows(self, cardinalities: Sequence[int], settings: Settings) -> list[int]:
        rows = [0] * len(set(self.tables))
        for table, cardinality in zip(self.tables, cardinalities, strict=True):
            rows[table] = max(rows[table], min(cardinality, settings.max_table_size or cardinality))
        return rows


class Dlrm(nn.Module):
    def __init__(self, schema: Schema, settings: Settings, layout: ModelLayout) -> None:
        super().__init__()
        self.layout = layout
        self.bottom = _mlp((len(schema.dense), *settings.bottom_mlp_sizes)) if schema.dense else None
        self.embeddings = Embeddings(schema, settings, layout)
        vectors = len(schema.slots) + (1 if schema.dense else 0)
        self.interaction = (
            CatInteraction(vectors, settings.embedding_dim)
            if settings.interaction_op == "cat"
            else DotInteraction(vectors, settings.embedding_dim if schema.dense else 0)
        )
        widths = (self.interaction.width, *settings.top_mlp_sizes)
        self.top = _mlp(widths[:-1]).append(nn.Linear(widths[-2], len(layout.targets)))
        with torch.no_grad():
            next(self.top.parameters())[:, -1] = 0  # as NVIDIA's does, for the padding

    def forward(self, batch: AnyBatch) -> Tensor:
        """Compute the outputs, [rows, targets]."""
        vectors = self.embeddings(batch)
        if self.bottom is not None:
            vectors.insert(0, self.bottom(batch.dense).float())
        outputs: Tensor = self.top(self.interaction(torch.stack(vectors, dim=1)))
        return outputs.float()

    def mlp_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.top.parameters()
        if self.bottom is not None:
            yield from self.bottom.parameters()


class Embeddings(nn.Module):
    """One table per vocabulary, with sparse gradients. The ids of a multi-hot slot are pooled by their sum.

    The tables are parts of one parameter, as an optimizer waits for the GPU several times for each sparse parameter.
    """

    one_hot_starts: Tensor  # for each one-hot slot, its table's first row in `weight`
    one_hot_sizes: Tensor

    def __init__(self, schema: Schema, settings: Settings, layout: ModelLayout) -> None:
        super().__init__()
        self.slots, self.layout, self.hash_indices = schema.slots, layout, settings.hash_indices
        # For scoring, by slot: the id that each id had before an extension that the model never saw.
        self.former_ids: dict[int, Tensor] = {}
        self.sizes = layout.table_rows([slot.cardinality for slot in schema.slots], settings)
        self.starts = list(accumulate(self.sizes, initial=0))
        self.weight = nn.Parameter(torch.empty(self.starts[-1], settings.embedding_dim))
        for table in self.tables:
            table.uniform_(-(len(table) ** -0.5), len(table) ** -0.5)
        self.one_hot = [at for at, slot in enumerate(self.slots) if slot.is_one_hot]
        for name, by_table in (("one_hot_starts", self.starts), ("one_hot_sizes", self.sizes)):
            by_slot = torch.tensor([by_table[layout.tables[at]] for at in self.one_hot], dtype=torch.int64)
            self.register_buffer(name, by_slot, persistent=False)

    @property
    def tables(self) -> list[Tensor]:
        """Views of `weight`, without gradients."""
        return [self.weight.detach()[start:stop] for start, stop in pairwise(self.starts)]

    def forward(self, batch: AnyBatch) -> list[Tensor]:
        """Look up each slot's vectors, [rows, embedding_dim]."""
        looked_up, bags = iter(self._look_up(batch.ids) if self.one_hot else ()), iter(batch.multi_hot)
        return [
            next(looked_up) if slot.is_one_hot else self._pool(at, next(bags))
            for at, slot in enumerate(self.slots)
        ]

    def _look_up(self, ids: Tensor) -> Sequence[Tensor]:
        if self.former_ids:
            ids = torch.stack(list(map(self._as_trained, self.one_hot, ids.unbind(1))), dim=1)
        rows = self.one_hot_starts + (ids % self.one_hot_sizes if self.hash_indices else ids)
        return nn.functional.embedding(rows.T, self.weight, sparse=True).unbind()

    def _pool(self, slot: int, bag: Bag) -> Tensor:
        table, ids = self.layout.tables[slot], self._as_trained(slot, bag.values)
        rows = self.starts[table] + (ids % self.sizes[table] if self.hash_indices else ids)
        # `padding_idx` would also drop the ids that are hashed to row 0.
        is_item = (ids != 0).to(self.weight.dtype) if self.layout.padded[slot] else None
        return nn.functional.embedding_bag(
            rows, self.weight, bag.offsets[:-1], mode="sum", sparse=True, per_sample_weights=is_item
        )

    def _as_trained(self, slot: int, ids: Tensor) -> Tensor:
        return self.former_ids[slot][ids] if slot in self.former_ids else ids


class DotInteraction(nn.Module):
    """The bottom MLP's output, the dot product of each pair of vectors, and zeros up to a multiple of 8."""

    pairs: Tensor

    def __init__(self, vectors: int, bottom_width: int) -> None:
        super().__init__()
        first, second = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", first * vectors + second, persistent=False)
        self.bottom_width = bottom_width
        self.padding = -(bottom_width + len(first)) % 8
        self.width = bottom_width + len(first) + self.padding

    def forward(self, vectors: Tensor) -> Tensor:  # [rows, vectors, embedding_dim] -> [rows, width]
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        bottom = vectors[:, 0, : self.bottom_width].to(products.dtype)
        return torch.cat([bottom, products, products.new_zeros(len(products), self.padding)], dim=1)


class CatInteraction(nn.Flatten):
    """The vectors side by side."""

    def __init__(self, vectors: int, embedding_dim: int) -> None:
        super().__init__()
        self.width = vectors * embedding_dim


def _mlp(widths: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.normal_(linear.weight, std=math.sqrt(2 / (inputs + outputs)))
        nn.init.normal_(linear.bias, std=math.sqrt(1 / outputs))
        layers.append(linear).append(nn.ReLU())
    return layers
