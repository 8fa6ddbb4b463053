"""Sharing an ONNX model with another runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ._module import Module
from ._native import Cancel, api, decode, get, pointer, sized, types, until_null, watched
from ._tensor import TensorLike, constant_map


@dataclass(frozen=True)
class OnnxPart:
    """Nodes that irpass runs as one module, whose parameters and outputs have the names of the model's values."""

    #: Their positions in the main graph.
    nodes: list[int]
    module: Module


@dataclass(frozen=True)
class OnnxLeftNode:
    """A node that is in no part."""

    node: int
    reason: str
    #: Whether irpass lacks its operator or one in its subgraphs. If not, the cause is a type, a rank or an attribute.
    lacks_operator: bool


class OnnxSplit:
    """The nodes of a model, as parts that irpass runs and the rest. No path leaves a part and comes back to it."""

    def __init__(
        self, model: bytes, params: Mapping[str, TensorLike] | None = None, *, cancel: Cancel | None = None
    ) -> None:
        """`params` are constants in the place of inputs or initialisers."""
        constants = constant_map(params or {})
        options = sized(types.onnx_split_options, params=pointer(constants), cancel=watched(cancel))
        split = get(api.onnx_split_new, model, len(model), options)
        try:
            self.parts = [
                OnnxPart(part[0].nodes[: part[0].node_count], Module._make(api.onnx_split_module, split, index))
                for index, part in enumerate(until_null(api.onnx_split_part, split))
            ]
            self.left = [
                OnnxLeftNode(node[0].node, decode(node[0].reason), node[0].lacks_operator)
                for node in until_null(api.onnx_split_left_node, split)
            ]
        finally:
            api.onnx_split_free(split)
