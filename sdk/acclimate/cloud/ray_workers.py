"""The teacher and the rounds on a Ray cluster. Devices never talk to it."""

import signal
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch

from acclimate.cloud.rounds import Lesson, Outcome, run_round
from acclimate.cloud.teachers import Teacher
from acclimate.errors import TrainerError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle

try:
    import ray
except ImportError as error:
    raise TrainerError('--ray needs the ray extra: in a clone, pip install ".[ray]"') from error

_MAX_CORES = 4  # a step on 16 frames gains little from more
_RETRIES = 3
_TEACHER_TIMEOUT_S = 600.0


def connect(address: str) -> None:
    if address in ("", "local"):
        raise TrainerError("--ray joins a running cluster: give its address, or `auto`")
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, configure_logging=False)
    except (ConnectionError, OSError, RuntimeError, ValueError) as error:
        raise TrainerError(
            f"cannot join Ray at {address} ({error}): run `ray start` on this machine first"
        ) from error
    signal.signal(signal.SIGTERM, on_terminate)  # Ray's own would end the process as a crash


class _Replica:
    def __init__(self, load: Callable[[], Teacher], threads: int) -> None:
        torch.set_num_threads(threads)
        self._teacher = load()

    def features(self, frames: Pixels) -> Floats:
        return self._teacher.features(frames)


class RayWorkers:
    """A teacher replica on each GPU, or else on each node. Ray repeats what a dead worker held.

    `load` runs on the workers. It must give a teacher with the features of the trainer's own.
    """

    def __init__(self, bundle: Bundle, load: Callable[[], Teacher]) -> None:
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        if not nodes:
            raise TrainerError("the Ray cluster has no node with CPUs: add a worker node")
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        cores = 1 if gpus else int(min(_MAX_CORES, *(node["CPU"] for node in nodes)))
        # A replica is idle much of the time, so it reserves no core. On a GPU it takes over half,
        # which keeps two replicas from sharing one and leaves room for a round.
        replica: Any = ray.remote(
            num_cpus=0,
            num_gpus=0.6 if gpus else 0,
            max_restarts=-1,
            max_task_retries=_RETRIES,
            scheduling_strategy="SPREAD",
        )(_Replica)
        self._replicas = [replica.remote(load, cores) for _ in range(gpus or len(nodes))]
        self._round: Any = ray.remote(
            num_cpus=cores, num_gpus=0.4 if gpus else 0, max_retries=_RETRIES, max_calls=0
        )(run_round)
        self._bundle = ray.put(bundle)
        self.batch = (64 if gpus else 8) * len(self._replicas)
        self.rounds = gpus or int(sum(node["CPU"] // cores for node in nodes))

    def features(self, frames: Pixels) -> Floats:
        parts = np.array_split(frames, min(len(self._replicas), -(-len(frames) // 8)))
        pairs = zip(self._replicas, parts, strict=False)
        calls = [replica.features.remote(part) for replica, part in pairs]
        return np.concatenate(ray.get(calls, timeout=_TEACHER_TIMEOUT_S))

    def start(self, lesson: Lesson) -> Future[Outcome]:
        outcome: Future[Outcome] = self._round.remote(self._bundle, lesson).future()
        return outcome
