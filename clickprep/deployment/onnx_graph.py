"""The trainer's model as an ONNX graph of plain operators, which any runtime has.

PyTorch's own exporter turns the pooling of a list into a loop over the rows. Here a slot's ids are a matrix, and its
rows are padded with an id whose vector is zero.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from clickprep.deployment.bundle import BUNDLE_VERSION, FILLER, GRAPH_NAME, WEIGHTS_NAME, ids_name
from clickprep.trainer.model import Dlrm, DotInteraction, Embeddings

_OPSET, _IR_VERSION = 17, 8  # those of ONNX 1.12, so that older runtimes read the file too


def write_graph(model: Dlrm, dense_features: int, folder: Path) -> None:
    """Its inputs are `dense` [rows, features] and `ids_<slot>` [rows, any length], and its output `scores`."""
    graph, slots = _Graph(), range(len(model.embeddings.slots))
    weights = _write_embeddings(model.embeddings, folder / WEIGHTS_NAME)
    vectors = [graph.mlp(model.bottom, "dense")] if model.bottom is not None else []
    vectors += [graph.pooled(model.embeddings, slot, weights.name) for slot in slots]
    joined = graph.add("Concat", *vectors, axis=1)
    if isinstance(model.interaction, DotInteraction):
        joined = graph.dot_products(model.interaction, joined, vectors)
    scores = graph.scores(model, graph.mlp(model.top, joined))
    graph.nodes.append(helper.make_node("Identity", [scores], ["scores"]))

    labels, declared = [target.name for target in model.layout.targets], helper.make_tensor_value_info
    inputs = [declared("dense", TensorProto.FLOAT, ["rows", dense_features])]
    inputs += [declared(ids_name(slot), TensorProto.INT64, ["rows", f"length_{slot}"]) for slot in slots]
    outputs = [declared("scores", TensorProto.FLOAT, ["rows", len(labels)])]
    whole = helper.make_model(
        helper.make_graph(graph.nodes, "dlrm", inputs, outputs, graph.constants + [weights] * bool(slots)),
        producer_name="clickprep",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(whole, {"clickprep": json.dumps({"version": BUNDLE_VERSION, "labels": labels})})
    onnx.save_model(whole, folder / GRAPH_NAME)


def _write_embeddings(embeddings: Embeddings, path: Path) -> TensorProto:
    """Write the table to a file of its own, as a graph holds at most 2 GB. FILLER picks a last row of zeros."""
    weight = embeddings.weight.detach().numpy()
    with path.open("wb") as file:
        file.writelines([weight.data, bytes(4 * weight.shape[1])])
    return TensorProto(
        name="embeddings",
        data_type=TensorProto.FLOAT,
        dims=[len(weight) + 1, weight.shape[1]],
        data_location=TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value=path.name)],
    )


class _Graph:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"value_{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def mlp(self, layers: nn.Sequential, values: str) -> str:
        for layer in layers:
            if isinstance(layer, nn.Linear):
                values = self.add("Gemm", values, layer.weight, layer.bias, transB=1)
            else:
                values = self.add("Relu", values)
        return values

    def pooled(self, embeddings: Embeddings, slot: int, weights: str) -> str:
        """Sum the vectors of a slot's ids, to [rows, embedding_dim]."""
        table, ids = embeddings.layout.tables[slot], ids_name(slot)
        if slot in embeddings.former_ids:
            ids = self.add("Gather", np.append(embeddings.former_ids[slot].numpy(), FILLER), ids)
        is_item = self.add("Greater", ids, 0 if embeddings.layout.padded[slot] else FILLER)
        if embeddings.hash_indices:
            ids = self.add("Mod", ids, embeddings.sizes[table])
        rows = self.add("Where", is_item, self.add("Add", ids, embeddings.starts[table]), FILLER)
        return self.add("ReduceSum", self.add("Gather", weights, rows), [1], keepdims=0)

    def dot_products(self, interaction: DotInteraction, joined: str, vectors: list[str]) -> str:
        stacked = self.add("Reshape", joined, [0, len(vectors), -1])  # [rows, vectors, embedding_dim]
        products = self.add("MatMul", stacked, self.add("Transpose", stacked, perm=[0, 2, 1]))
        pairs = self.add("Gather", self.add("Flatten", products), interaction.pairs, axis=1)
        bottom = vectors[:1] if interaction.bottom_width else []
        return self.add("Pad", self.add("Concat", *bottom, pairs, axis=1), [0, 0, 0, interaction.padding])

    def scores(self, model: Dlrm, outputs: str) -> str:
        targets, one = model.layout.targets, np.float32(1)
        values = self.add("Mul", outputs, np.array([target.deviation for target in targets], np.float32))
        values = self.add("Add", values, np.array([target.mean for target in targets], np.float32))
        # ONNX Runtime's Sigmoid is an approximation, which ties small probabilities.
        shares = self.add("Div", one, self.add("Add", one, self.add("Exp", self.add("Neg", values))))
        return self.add("Where", [target.is_binary for target in targets], shares, values)

    def _constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)
