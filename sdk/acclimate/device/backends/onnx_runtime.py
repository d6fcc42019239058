"""Serves a bundle on ONNX Runtime's CPU or CUDA provider.

Each set of parameters gets a session of its own, with constant weights. Weights passed as graph
inputs are slower, and runtimes up to 1.28 silently drop an INT8 bias that is not constant.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from acclimate.device import heap
from acclimate.device.backends.base import Model, Output, Probe, agrees
from acclimate.device.backends.turns import Turns, usable_cores
from acclimate.errors import BackendError
from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import Bundle, Graph, Precision
from acclimate.formats.fold import probe_weights, serve_weights
from acclimate.formats.network import Parameters

try:
    import onnxruntime
except ImportError as error:
    raise BackendError(
        f"cannot import ONNX Runtime ({error}): run `pip install onnxruntime`"
    ) from error

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# Idle workers spin for tens of milliseconds by default, and waking one that sleeps takes a tenth of
# a pass. So they spin just long enough for a frame that follows at once, where that can be set.
_SPINNING = (
    ("session.intra_op.spin_duration_us", "700")
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 26)
    else ("session.force_spinning_stop", "1")
)
_CUDA_ADVICE = (
    "run `pip uninstall onnxruntime && pip install onnxruntime-gpu` (on a Jetson, NVIDIA's "
    "build), with the CUDA and cuDNN versions that it asks for"
)


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


class OnnxRuntime:
    engine_files: Sequence[Path] = ()

    def __init__(
        self, bundle: Bundle, threads: int, *, live: bool = False, cuda: bool = False
    ) -> None:
        if cuda and not has_cuda():
            raise BackendError(f"this ONNX Runtime has no CUDA provider: {_CUDA_ADVICE}")
        self.name = "onnxruntime-cuda" if cuda else "onnxruntime"
        self.precision: Precision = bundle.header.precision
        if cuda:  # which has no INT8 convolutions
            self.precision = "fp32" if bundle.header.gpu_precision == "fp32" else "fp16"
        self._bundle, self._threads, self._provider = bundle, threads, _CUDA if cuda else _CPU
        self._live = live
        self._turns = Turns(max(usable_cores() // threads, 1))
        card, expected = bundle.self_check(self.precision)
        self.source = self.load(bundle.source, card)
        if not agrees(self.source(card).probabilities, expected, self.precision):
            raise BackendError(
                f"ONNX Runtime {onnxruntime.__version__} fails the bundle's self-check on this "
                "processor: upgrade onnxruntime, or export with --precision fp32"
            )

    def load(self, parameters: Parameters, sample: Pixels) -> Model:
        heap.trim()
        weights = serve_weights(self._bundle, parameters, self.precision)
        session = self._session(self.precision, weights, self._threads)

        turns = self._turns
        del weights
        heap.trim()

        def classify(frame: Pixels) -> Output:
            with turns:
                logits, features = session.run(["logits", "features"], {"image": frame[None]})
            return Output(softmax(logits[0]), features[0])

        return classify

    def probe(self, parameters: Parameters) -> Probe:
        heap.trim()
        weights = probe_weights(self._bundle, parameters)
        # Live frames keep a core to themselves.
        session = self._session("probe", {}, max(self._threads - self._live, 1))
        turns = nullcontext() if self._live else self._turns  # a live frame cannot wait this long

        def measure(feeds: Mapping[str, Array]) -> list[Floats]:
            with turns:
                return list(session.run(["mean", "variance"], {**feeds, **weights}))

        return measure

    def _session(
        self, graph: Graph, weights: Mapping[str, Array], threads: int
    ) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # An arena would round the weights up, and keep what packing them leaves behind. Activations
        # do use one: it costs 7 MB a session with ResNet-18, and saves 2% of each pass.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        options.enable_mem_pattern = graph != "probe"  # which would hold its activations twice
        options.add_session_config_entry(*_SPINNING)
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)  # the session copies them
        try:
            session = onnxruntime.InferenceSession(
                self._bundle.graph(graph), options, [self._provider], enable_fallback=False
            )
        except Exception as error:  # the runtime's errors share no base class
            raise BackendError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load the bundle's graph ({error}): "
                "upgrade onnxruntime, or export the model again"
            ) from error
        if self._provider not in session.get_providers():  # it would run on the CPU, unannounced
            raise BackendError(f"ONNX Runtime cannot start its CUDA provider: {_CUDA_ADVICE}")
        return session
