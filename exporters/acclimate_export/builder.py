"""A small writer of ONNX graphs whose weights are supplied when a session is made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from acclimate.formats.arrays import Array
from acclimate.formats.fold import weight_file

_OPSET = 17
_IR_VERSION = 8


class Builder:
    def __init__(self, name: str, *, weights_as_inputs: bool = False) -> None:
        self._weights_as_inputs = weights_as_inputs
        self._graph = helper.make_graph([], name, [], [])

    def input(self, name: str, dtype: str, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _element(dtype), shape))
        return name

    def output(self, name: str, value: str, shape: Sequence[int | str] | None = None) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def constant(self, value: Any, dtype: str) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, name: str, dtype: str, shape: Sequence[int]) -> str:
        """An initializer that is marked external and left empty, or else an input."""
        if self._weights_as_inputs:
            return self.input(name, dtype, shape)
        tensor = TensorProto(name=name, data_type=_element(dtype), dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=weight_file(name))
        self._graph.initializer.append(tensor)
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def finish(self) -> bytes:
        domains = sorted({node.domain for node in self._graph.node})
        opsets = [helper.make_opsetid(domain, 1 if domain else _OPSET) for domain in domains]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def with_weights(graph: bytes, weights: Mapping[str, Array]) -> bytes:
    """A self-contained ONNX model that any runtime loads."""
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    return bytes(model.SerializeToString())


def open_session(graph: bytes, weights: Mapping[str, Array]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        with_weights(graph, weights), options, providers=["CPUExecutionProvider"]
    )


def _element(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
