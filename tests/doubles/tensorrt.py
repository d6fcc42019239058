"""A strict stand-in for TensorRT 10 and 11, after NVIDIA's documentation and binding sources.

It has only the calls that both versions share, refuses graphs that the parser is documented to
refuse, and computes on ONNX Runtime. It proves nothing about fusion, kernels or speed.
"""

import json
import os
import weakref
from enum import IntEnum

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import runtime as cuda
from onnx import numpy_helper

__version__ = os.environ.get("DOUBLE_TENSORRT", "10.3.0")
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = IntEnum("BuilderFlag", {"REFIT": 4})

fault = None
"""`build`, `wrong-build`, `refit` (fails half way) or `silent-refit` (ignores the biases)."""
builds = 0
engines = weakref.WeakSet()

_OPERATORS = {
    *("Add", "AveragePool", "BatchNormalization", "Cast", "Concat", "Conv", "DequantizeLinear"),
    *("Flatten", "GlobalAveragePool", "Identity", "MaxPool", "Mul", "QuantizeLinear"),
    *("ReduceMean", "Relu", "Slice", "Sub", "Transpose"),
}


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        assert min_severity == self.ERROR


class Weights:
    def __init__(self, a):
        if a.dtype not in ("float32", "float16") or not a.flags.c_contiguous:
            raise ValueError("weights must be contiguous, and of a TensorRT type")
        self.array = a


class _Network:
    model = None


class _Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, input, min, opt, max):
        assert np.all(np.less_equal(min, opt)) and np.all(np.less_equal(opt, max))
        self.shapes[input] = min, max


class _Config:
    def __init__(self):
        self.refit, self.shapes = False, {}

    def set_flag(self, flag):
        self.refit |= flag is BuilderFlag.REFIT

    def add_optimization_profile(self, profile):
        self.shapes |= profile.shapes


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, Logger)
        self.create_builder_config, self.create_optimization_profile = _Config, _Profile

    def create_network(self, flags):
        assert flags == 2, "weakly typed, 10 would ignore FP16 and refuse Q/DQ"
        return _Network()

    def build_serialized_network(self, network, config):
        global builds
        builds += 1
        assert os.path.exists(network.path), "the parser maps its files"  # noqa: PTH110
        dynamic = {i.name for i in network.model.graph.input if 0 in _shape(i)}
        if fault == "build" or dynamic != config.shapes.keys():
            return None
        if fault == "wrong-build":
            weights = next(t for t in network.model.graph.initializer if t.name == "head/weight")
            weights.raw_data = bytes(len(weights.raw_data))
        header = json.dumps([__version__, config.refit, config.shapes]).encode()
        return memoryview(header + b"\n" + network.model.SerializeToString())


class OnnxParser:
    def __init__(self, network, logger):
        assert isinstance(logger, Logger)
        self._network, self._errors = network, []
        self.get_error = self._errors.__getitem__

    @property
    def num_errors(self):
        return len(self._errors)

    def parse_from_file(self, model):
        assert isinstance(model, str)
        self._network.path, self._network.model = model, onnx.load(model)
        onnx.checker.check_model(self._network.model, full_check=True)  # types must match
        self._errors += _objections(self._network.model)
        return not self._errors


def _objections(model):
    constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in model.graph.node:
        if node.domain or node.op_type not in _OPERATORS:
            yield f"no importer for {node.op_type}"
        elif "image" in node.input and node.op_type != "Cast":
            yield "a uint8 input must first be cast"
        elif node.op_type.endswith("uantizeLinear"):
            scale, zero = (constants.get(name) for name in node.input[1:])
            if scale is None or not (scale > 0).all() or zero.dtype != "int8" or zero.any():
                yield "Q/DQ needs constant positive scales and signed zero points of 0"
        elif node.op_type == "Conv" and not all(name in constants for name in node.input[2:]):
            yield "a bias must be a float constant"


def _shape(value):
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]


class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, Logger)

    def deserialize_cuda_engine(self, serialized_engine):
        header, _, model = serialized_engine.partition(b"\n")
        version, refittable, shapes = json.loads(header)
        return _Engine(self, model, refittable, shapes) if version == __version__ else None


class _Engine:
    def __init__(self, runtime, model, refittable, shapes):
        self.runtime, self.refittable, self.shapes = weakref.ref(runtime), refittable, shapes
        self.model, self.in_flight = onnx.load_from_string(model), 0
        self.weights = {t.name: t for t in self.model.graph.initializer}
        self.compile()
        engines.add(self)

    def compile(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def create_execution_context(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self._engine, self._addresses, self._has_run = engine, {}, False
        graph = engine.model.graph
        self._shapes = {value.name: _shape(value) for value in graph.input}
        self._outputs = [value.name for value in graph.output]

    def set_tensor_address(self, name, memory):
        assert type(memory) is int and memory % 256 == 0
        self._addresses[name] = memory
        return name in self._shapes or name in self._outputs

    def set_input_shape(self, name, shape):
        low, high = self._engine.shapes[name]
        self._shapes[name] = list(shape)
        return bool(np.all(np.less_equal(low, shape)) and np.all(np.less_equal(shape, high)))

    def execute_async_v3(self, stream_handle):
        assert type(stream_handle) is int and self._engine.runtime() is not None
        stream, shapes, addresses = cuda.streams[stream_handle], dict(self._shapes), self._addresses
        assert self._has_run or stream.captured is None, "the first run cannot be captured"
        if any(0 in s for s in shapes.values()) or addresses.keys() != {*shapes, *self._outputs}:
            return False
        # A captured graph keeps these weights, whatever is refitted later.
        engine, session, names = weakref.proxy(self._engine), self._engine.session, self._outputs

        def work():
            engine.in_flight += 1
            feeds = {}
            for name, shape in shapes.items():
                dtype = np.dtype("uint8" if name == "image" else "float32")
                data = cuda.view(addresses[name], np.prod(shape) * dtype.itemsize, on_gpu=True)
                feeds[name] = data.view(dtype).reshape(shape)
            for name, array in zip(names, session.run(names, feeds), strict=True):
                cuda.view(addresses[name], array.nbytes, on_gpu=True)[:] = array.ravel().view("u1")
            engine.in_flight -= 1

        stream.add(work)
        self._has_run = True
        return True


class Refitter:
    def __init__(self, engine, logger):
        assert isinstance(logger, Logger) and engine.refittable
        self._engine, self._given = engine, {}

    def set_named_weights(self, name, weights):
        self._given[name] = weights.array
        if name not in self._engine.weights:
            return False
        built = numpy_helper.to_array(self._engine.weights[name])
        return (built.dtype, built.size) == (weights.array.dtype, weights.array.size)

    def get_missing_weights(self):
        """A layer's weights are fused, so they must all come together."""
        layers = {name.partition("/")[0] for name in self._given}
        others = self._engine.weights.keys() - self._given.keys()
        return [name for name in others if name.partition("/")[0] in layers]

    def refit_cuda_engine(self):
        assert not self._engine.in_flight and not self.get_missing_weights()
        names = list(self._given)[:: 2 if fault == "refit" else 1]
        for name in names:
            if fault != "silent-refit" or not name.endswith("bias"):
                self._engine.weights[name].raw_data = self._given[name].tobytes()
        self._engine.compile()
        return fault != "refit"
