"""Every method and ablation, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from acclimate.bench.baselines import bn, caa, cema, eta, frozen, lame, rdumb, roid, tent
from acclimate.bench.baselines.base import Method
from acclimate.bench.baselines.caa.distillation import TinyViT
from acclimate.bench.baselines.caa.teacher import AdaptingTeacher
from acclimate.bench.baselines.hosts import petta, resitta, rotta
from acclimate.bench.baselines.hosts.pools import Mcm
from acclimate.bench.compare.ours import Acclimate, MdcsSelector, PlainTeacher, RandomSelector
from acclimate.bench.simulation import RememberingTeacher
from acclimate.cloud import memory
from acclimate.cloud.student import Student
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.teachers.classifier import imagenet_aliases
from acclimate.cloud.trainer import Settings
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

TINYVIT = "tiny_vit_5m_224.in1k"


@dataclass
class Kit:
    """What methods are made from."""

    bundle: Bundle
    load_teacher: Callable[[], Teacher]
    cache: Path
    seed: int = 0
    reference: Pixels | None = None
    mcm: Mcm = Mcm()  # noqa: RUF009  (frozen)

    @cached_property
    def teacher(self) -> Teacher:
        return self.load_teacher()

    @cached_property
    def informed(self) -> tuple[Teacher, Settings]:
        """Acclimate's teacher and settings. Its variants share them: a guide is slow to fit."""
        return Settings().informed(self.bundle, self.teacher, self.reference)

    def frozen_teacher(self) -> Teacher:
        return RememberingTeacher(self.teacher, self.cache)

    def student(self) -> Student:
        return Student(self.bundle, self.bundle.source)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


Make = Callable[[Kit], Method]


def _ours(
    settings: Settings | None = None,
    training: Mapping[str, Any] | None = None,
    wrap: Callable[[Teacher], Teacher] = lambda teacher: teacher,
    **options: Any,
) -> Make:
    def make(kit: Kit) -> Method:
        teacher, usual = kit.informed
        chosen = replace(settings or usual, training=replace(usual.training, **(training or {})))
        teacher = wrap(RememberingTeacher(teacher, kit.cache))
        return Acclimate(kit.bundle, teacher, kit.seed, chosen, **options)

    return make


def _trained(**settings: Any) -> Make:
    return _ours(training=settings)


def _caa(**pieces: bool) -> Make:
    return lambda kit: caa.Caa(kit.student(), AdaptingTeacher(kit.teacher), caa.Pieces(**pieces))


def _caa_on_tinyvit(kit: Kit) -> Method:
    if list(kit.bundle.header.class_ids) != [names[0] for names in imagenet_aliases()]:
        raise InputError("TinyViT has ImageNet's classes, and this bundle has others")
    return caa.Caa(TinyViT(TINYVIT, pretrained=True), AdaptingTeacher(kit.teacher), caa.Pieces())


def _host(name: str, kit: Kit, *, clusters: bool) -> Method:
    parts = kit.student(), kit.rng(), kit.mcm if clusters else None
    if name != "petta":
        return {"rotta": rotta.RoTTA, "resitta": resitta.ResiTTA}[name](*parts)
    if kit.reference is None:
        raise InputError("PeTTA needs clean images: give --reference")
    return petta.PeTTA(*parts, kit.reference)


METHODS: dict[str, Make] = {
    "frozen": lambda kit: frozen.Frozen(kit.student()),
    "bn": lambda kit: bn.BatchStatistics(kit.student()),
    "tent": lambda kit: tent.Tent(kit.student()),
    "eta": lambda kit: eta.Eta(kit.student()),
    "rdumb": lambda kit: rdumb.RDumb(kit.student()),
    "lame": lambda kit: lame.Lame(kit.student()),
    "roid": lambda kit: roid.Roid(kit.student()),
    "cema": lambda kit: cema.Cema(kit.student(), kit.frozen_teacher(), kit.rng()),
    "cema-batch-statistics": lambda kit: cema.Cema(
        kit.student(), kit.frozen_teacher(), kit.rng(), rate=1
    ),
    **{
        name + suffix: partial(_host, name, clusters=bool(suffix))
        for name in ("rotta", "petta", "resitta")
        for suffix in ("", "-mcm")
    },
    "caa": _caa(),
    "caa-frozen-teacher": _caa(teacher_adaptation=False),
    "caa-no-stage-heads": _caa(stage_heads=False),
    "caa-no-alignment": _caa(alignment=False),
    "caa-no-reset": _caa(drift_reset=False),
    "caa-tinyvit": _caa_on_tinyvit,
    "device": lambda kit: Acclimate(kit.bundle, None, kit.seed),
    "acclimate": _ours(),
    "acclimate-smoothed": _ours(smooth_frames=4),
    "acclimate-mdcs-uploads": _ours(new_selector=MdcsSelector),
    "acclimate-random-uploads": lambda kit: _ours(new_selector=partial(RandomSelector, kit.rng()))(
        kit
    ),
    "acclimate-plain-teacher": _ours(wrap=PlainTeacher.of),
    "acclimate-no-guide": _trained(guide=None),
    "acclimate-no-imitation": _trained(home=None),
    "acclimate-cross-entropy": _trained(align_features=False),
    "acclimate-70-steps": _trained(max_steps=70),
    "acclimate-affine-only": _trained(convolution_rate=0),
    "acclimate-from-source": _trained(carried_share=0),
    "acclimate-capacity-64": _ours(settings=Settings((64,), clusters=memory.Settings(capacity=64))),
}
CONTINUAL = (
    *("frozen", "bn", "device", "acclimate", "eta", "tent", "roid"),
    *("cema", "cema-batch-statistics", "caa"),
)
PRACTICAL = (
    *("frozen", "device", "acclimate", "lame", "rdumb", "roid"),
    *("rotta-mcm", "petta-mcm", "resitta-mcm"),
)
