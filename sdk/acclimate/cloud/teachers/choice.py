"""Picks a teacher, and makes it prove itself on the reference images before it may teach."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acclimate.cloud.student import Student
from acclimate.cloud.teachers.base import Teacher
from acclimate.cloud.teachers.classifier import imagenet_aliases, load_classifier, matching_rows
from acclimate.cloud.teachers.fitted import MIN_PER_CLASS, FittedTeacher
from acclimate.cloud.teachers.siglip import SIGLIP, NamesTeacher
from acclimate.errors import InputError, TrainerError
from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import Bundle, Header
from acclimate.formats.folders import list_images, random_order, read_first
from acclimate.formats.labels import folder_labels, listed

IMAGENET_TEACHER = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
HOME_FRAMES = 256
"""The fewest reference images that are read, if there are as many."""
_MIN_FRAMES, _TEST_FRAMES, _FITTING_FRAMES = 16, 96, (384, 2048)
_MAX_DEFICIT = 0.05
_MIN_AGREEMENT = 0.8
Say = Callable[[str], None]


@dataclass(frozen=True)
class Reference:
    frames: Pixels
    labels: Array | None
    unreadable: int = 0

    @classmethod
    def read(cls, folder: Path, header: Header) -> "Reference":
        """Labelled if it has class folders. Classes then take turns, so any prefix is balanced."""
        paths = list_images(folder)
        labels, order = folder_labels(folder, paths, header), random_order(len(paths))
        count = HOME_FRAMES
        if labelled := [row for row in order if labels[row] is not None]:
            turns: Counter[int | None] = Counter()
            ranks = {}
            for row in labelled:
                turns[labels[row]] = ranks[row] = turns[labels[row]] + 1
            order = sorted(labelled, key=ranks.__getitem__)
            count = int(np.clip(8 * len(header.classes), *_FITTING_FRAMES))
        frames, rows, unreadable = read_first(paths, order, header.recipe, count)
        if len(frames) < _MIN_FRAMES:
            raise InputError(
                f"{folder} has {len(frames)} usable images: give at least {_MIN_FRAMES}"
            )
        return cls(
            frames, np.array([labels[row] for row in rows]) if labelled else None, unreadable
        )


def load_teacher(bundle: Bundle, name: str | None = None) -> Teacher:
    """The named teacher, or else ImageNet's, without a test."""
    name = (name or IMAGENET_TEACHER).removeprefix("timm/")
    config = Path(name, "config.json")
    if name.startswith("google/siglip") or (
        config.is_file() and b'"SiglipModel"' in config.read_bytes()
    ):
        return NamesTeacher(bundle.header, name)
    return load_classifier(name, bundle.header)


def choose_teacher(
    bundle: Bundle, name: str | None, reference: Reference | None, say: Say
) -> Teacher | None:
    """The named teacher, or the first kind that qualifies. `say` gets each verdict."""
    if reference is None:
        usual = {aliases[0] for aliases in imagenet_aliases()}
        if name is None and not usual.issuperset(bundle.header.class_ids):
            say("No usable teacher: your own classes need --reference, to test one on.")
            return None
        teacher = load_teacher(bundle, name)
        say(f"Teacher: {teacher.name}, untested, since there is no --reference")
        return teacher
    student = Student(bundle, bundle.source).logits(reference.frames[:_TEST_FRAMES])
    for title, teacher, logits in _candidates(bundle, name, reference, say):
        passed, figures = _qualify(logits, student, reference.labels)
        if passed:
            say(f"Teacher: {title}. {figures}.")
            return teacher
        if name:
            raise TrainerError(f"{title} may not teach. {figures}. Choose another --teacher")
        say(f"Passed over {title}. {figures}.")
    say(
        "No usable teacher. Describe the classes in the class file, put reference images in class "
        "folders, or name a --teacher."
    )
    return None


def _candidates(
    bundle: Bundle, name: str | None, reference: Reference, say: Say
) -> Iterator[tuple[str, Teacher, Floats]]:
    """Each with its logits on the test frames."""
    header, labels, tests = bundle.header, reference.labels, reference.frames[:_TEST_FRAMES]
    if name or _is_imagenet(header):
        teacher = load_teacher(bundle, name)
        yield teacher.name, teacher, teacher.logits(teacher.features(tests))
    if name:
        return
    reader = NamesTeacher(header)
    features = reader.features(tests)
    yield f"{SIGLIP}, from the class names", reader, reader.logits(features)
    title = "a head fitted on the reference images"
    counts = np.bincount([] if labels is None else labels, minlength=len(header.classes))
    if labels is None or counts.min() < MIN_PER_CLASS:
        scarce = [header.classes[index] for index in np.flatnonzero(counts < MIN_PER_CLASS)]
        say(
            f"Passed over {title}. It needs folders of {MIN_PER_CLASS} images for {listed(scarce)}."
        )
        return
    if len(rest := reference.frames[_TEST_FRAMES:]):
        features = np.concatenate([features, reader.features(rest)])
    fitted = FittedTeacher(reader, features, labels, len(header.classes))
    yield f"{title}, on {SIGLIP}", fitted, fitted.left_out_logits[:_TEST_FRAMES]


def _is_imagenet(header: Header) -> bool:
    try:
        return bool(matching_rows(header, imagenet_aliases()))
    except TrainerError:
        return False


def _qualify(teacher: Floats, student: Floats, labels: Array | None) -> tuple[bool, str]:
    theirs, ours = teacher.argmax(axis=1), student.argmax(axis=1)
    if labels is None:
        # Where the student is surest, at home, its answers are as good as labels. They are taken
        # class by class, or one easy class could make up the whole test.
        confidence = softmax(student).max(axis=1)
        medians = [
            np.median(confidence[ours == c] if (ours == c).sum() > 3 else confidence) for c in ours
        ]
        sure = confidence >= np.array(medians)
        share = float((theirs == ours)[sure].mean())
        figures = f"It agrees with {share:.0%} of the student's {sure.sum()} surest answers at home"
        return share >= _MIN_AGREEMENT, figures
    right = np.array([theirs, ours]) == labels[: len(ours)]
    deficit = right[1].astype(float) - right[0]
    figures = (
        f"It is right on {right[0].mean():.0%} of {len(ours)} reference images, and the student "
        f"on {right[1].mean():.0%}"
    )
    return bool(deficit.mean() - deficit.std() / np.sqrt(len(ours)) <= _MAX_DEFICIT), figures
