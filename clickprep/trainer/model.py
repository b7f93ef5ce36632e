"""DLRM: a bottom MLP over the dense features, a table per categorical one, their interaction, a top MLP."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from clickprep.trainer.batches import AnyBatch
from clickprep.trainer.layout import ModelLayout
from clickprep.trainer.settings import Settings
from transcode.batch import Schema

# The settings that decide what the weights mean; a checkpoint carries them.
MODEL_SETTINGS = (
    "embedding_dim",
    "bottom_mlp_sizes",
    "top_mlp_sizes",
    "interaction_op",
    "max_table_size",
    "hash_indices",
)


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
    """One table per vocabulary, with sparse gradients. The ids of a multi-hot slot are pooled by their sum."""

    def __init__(self, schema: Schema, settings: Settings, layout: ModelLayout) -> None:
        super().__init__()
        self.slots, self.layout, self.hash_indices = schema.slots, layout, settings.hash_indices
        # For scoring, by slot: the id that each id had before an extension that the model never saw.
        self.former_ids: dict[int, Tensor] = {}
        self.tables = nn.ParameterList(
            torch.empty(rows, settings.embedding_dim).uniform_(-(rows**-0.5), rows**-0.5)
            for rows in layout.table_rows([slot.cardinality for slot in schema.slots], settings)
        )

    def forward(self, batch: AnyBatch) -> list[Tensor]:
        """Look up each slot's vectors, [rows, embedding_dim]."""
        columns, bags = iter(batch.ids.unbind(1)), iter(batch.multi_hot)
        vectors = []
        for at, slot in enumerate(self.slots):
            table = self.tables[self.layout.tables[at]]
            ids, offsets = (next(columns), None) if slot.is_one_hot else next(bags)
            ids = self.former_ids[at][ids].to(ids.dtype) if at in self.former_ids else ids
            rows = ids % len(table) if self.hash_indices else ids
            if offsets is None:
                vectors.append(nn.functional.embedding(rows, table, sparse=True))
            else:
                # `padding_idx` would also drop the ids that are hashed to row 0.
                is_item = (ids != 0).to(table.dtype) if self.layout.padded[at] else None
                vectors.append(
                    nn.functional.embedding_bag(
                        rows, table, offsets[:-1], mode="sum", sparse=True, per_sample_weights=is_item
                    )
                )
        return vectors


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
