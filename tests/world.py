"""A small stand-in for photos and a ResNet: shapes on textured ground, and a net for them."""

import threading
import time

import cv2
import numpy as np
import torch
from timm.data import ImageNetInfo
from timm.models.resnet import BasicBlock, ResNet

from acclimate.cloud import memory
from acclimate.cloud.database import Database
from acclimate.cloud.server import Server, sole_trainer
from acclimate.cloud.teachers import ClassifierTeacher
from acclimate.cloud.trainer import Settings
from acclimate.formats.bundle import Bundle
from acclimate.formats.preprocess import Recipe

SIZE = 64
CLASSES = ("disc", "ring", "square", "frame", "cross", "bar", "post", "wedge")
# Borrowed from ImageNet, so that `serve` accepts a small hub model as the teacher.
CLASS_IDS = tuple(ImageNetInfo().label_names()[: len(CLASSES)])
RECIPE = Recipe(SIZE, 1.0, "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def picture(label, rng):
    ground = cv2.resize(
        rng.uniform(30, 130, (5, 5, 3)), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC
    )
    x, y = (int(v) for v in rng.integers(20, SIZE - 20, 2))
    r, colour = int(rng.integers(11, 18)), rng.uniform(150, 255, 3).tolist()
    name = CLASSES[label]
    if name in ("disc", "ring"):
        cv2.circle(ground, (x, y), r, colour, -1 if name == "disc" else 3)
    if name in ("square", "frame"):
        cv2.rectangle(ground, (x - r, y - r), (x + r, y + r), colour, -1 if name == "square" else 3)
    if name in ("bar", "cross"):
        cv2.line(ground, (x - r, y), (x + r, y), colour, 5)
    if name in ("post", "cross"):
        cv2.line(ground, (x, y - r), (x, y + r), colour, 5)
    if name == "wedge":
        cv2.fillPoly(ground, [np.array([(x, y - r), (x - r, y + r), (x + r, y + r)])], colour)
    return (ground + rng.normal(0, 2, ground.shape)).clip(0, 255).astype(np.uint8)


def night(frames, rng):
    """Dark, noisy and banded by flicker. New statistics alone do not cure it."""
    phase = rng.uniform(0, 2 * np.pi, (*frames.shape[:-3], 1, 1, 1))
    bands = 20 * np.sin(phase + np.arange(SIZE)[:, None, None] * 0.7)
    return (0.25 * frames + bands + rng.normal(20, 8, frames.shape)).clip(0, 255).astype(np.uint8)


def fog(frames, rng):
    return (0.2 * frames + 170 + rng.normal(0, 0.5, frames.shape)).astype(np.uint8)


def stream(count, seed, shift=None, classes=None):
    """Frames and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes or len(CLASSES), count)
    frames = np.stack([picture(label, rng) for label in labels])
    return (shift(frames, rng) if shift else frames), labels


def network(**options):
    return ResNet(
        BasicBlock, (1, 1, 1, 1), len(CLASSES), channels=(16, 32, 32, 64), stem_width=16, **options
    )


def trained(shifts, steps):
    torch.manual_seed(0)
    model = network(zero_init_last=False)
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for step in range(steps):
        parts = [stream(24 // len(shifts), (step, i), shift) for i, shift in enumerate(shifts)]
        frames, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
        logits = model(normalised(frames))
        torch.nn.functional.cross_entropy(
            logits, torch.tensor(labels), label_smoothing=0.05
        ).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.eval()


def teacher(weights):
    module = network()
    module.load_state_dict(torch.load(weights))
    rows = range(len(CLASSES))
    return ClassifierTeacher("shapes", module, rows, SIZE, RECIPE.mean, RECIPE.deviation)


def serve_for_ever(bundle, weights, state, port):
    """As `acclimate serve` does, but with short rounds, and room for every frame."""
    settings = Settings((40, 80), clusters=memory.Settings(capacity=10**4, max_clusters=10**3))
    database = Database(state)
    with (
        sole_trainer(database),
        Server(port=port).running(Bundle.load(bundle), database, teacher(weights), settings),
    ):
        threading.Event().wait()


def until(condition, step=lambda: time.sleep(0.05)):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        step()


def normalised(frames):
    batch = (torch.tensor(frames) / 255 - torch.tensor(RECIPE.mean)) / torch.tensor(
        RECIPE.deviation
    )
    return batch.permute(0, 3, 1, 2)


def accuracy(answers, labels):
    return np.mean([answer.index for answer in answers] == labels)


def play(classifier, frames):
    return [classifier.predict(frame, "rgb") for frame in frames]


def serve(device, frames, **options):
    """On a simulated device: the classes chosen, and whose parameters chose them."""
    served = [device.serve(frame, **options) for frame in frames]
    return np.array([s.output.probabilities.argmax() for s in served]), [
        s.condition for s in served
    ]


def write_folder(folder, frames):
    folder.mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"frame{index}.png"), frame[:, :, ::-1])
    return folder


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (SIZE, SIZE))
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[:, :, ::-1]))
    writer.release()
    return path
