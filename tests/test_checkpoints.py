"""Users' own models, as their training leaves them."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import world
from acclimate import Classifier, ExportError
from acclimate_export import export_module, load_model
from acclimate_export.load import _from_folder

NAME, NAMES = "resnet10t", ("ant", "bee", "cow")


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return timm.create_model(NAME, num_classes=len(NAMES)).eval()


@pytest.fixture
def load(tmp_path):
    (classes := tmp_path / "classes.txt").write_text("\n".join(NAMES))

    def saved(content, suffix=".pt", name=NAME, **options):
        path = tmp_path / f"model{suffix}"
        (safetensors.torch.save_file if suffix == ".safetensors" else torch.save)(content, path)
        return load_model(name, path, classes, **options)

    return saved


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def lightning(weights):
    return {
        "state_dict": prefixed("model.", weights) | {"loss.weight": torch.ones(3)},
        "hyper_parameters": {"args": argparse.Namespace(data=Path("data"), rate=np.float64(0.1))},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(2)}}}],
    }


@pytest.mark.parametrize(
    ("suffix", "wrap"),
    [
        (".pt", dict),
        (".safetensors", dict),
        (".pth", lambda w: {"model": prefixed("module.", w), "epoch": 3}),
        (".pth", lambda w: {"model_state_dict": prefixed("_orig_mod.", w)}),
        (".tar", lambda w: {"state_dict": w, "state_dict_ema": {k: 2 * v for k, v in w.items()}}),
        (".ckpt", lightning),
        (".pt", lambda w: {k.replace("fc.", "fc.1."): v for k, v in w.items()}),
    ],
    ids=["plain", "safetensors", "parallel", "compiled", "timm", "lightning", "dropout-head"],
)
def test_wrapped_checkpoints_give_the_same_weights(module, load, suffix, wrap):
    model = load(wrap(module.state_dict()), suffix)
    torch.testing.assert_close(model.module.state_dict(), module.state_dict())
    assert model.classes.names == NAMES


def test_a_pickled_module_is_read_without_running_its_code(module, load, tmp_path):
    class Toucher:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(tmp_path / "ran"))

    torch.testing.assert_close(load(module).module.state_dict(), module.state_dict())
    load({"model": module.state_dict(), "extra": Toucher()})
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_that_does_not_fit_is_refused_with_its_keys(module, load, tmp_path):
    weights = module.state_dict()
    for content, message in [
        ({k: v for k, v in weights.items() if k != "bn1.bias"}, "Missing: bn1.bias"),
        (weights | {"neck.weight": torch.ones(1)}, "Unexpected: neck.weight"),
        (weights | {"bn1.bias": torch.ones(5)}, "Wrong shape: bn1.bias"),
        (weights | {"bn1.bias": weights["bn1.bias"] / 0}, "Not finite: bn1.bias"),
        ({"student": weights, "teacher": dict(weights)}, "several networks"),
    ]:
        with pytest.raises(ExportError, match=message):
            load(content)
    (tmp_path / "junk.pt").write_text("junk")
    with pytest.raises(ExportError, match="not a checkpoint"):
        load_model(NAME, tmp_path / "junk.pt")
    torch.save(weights, tmp_path / "model.pt")
    with pytest.raises(ExportError, match="3 classes: name them"):
        load_model(NAME, tmp_path / "model.pt")


def test_preprocessing_can_be_set(module, load):
    recipe = load(module.state_dict(), size=96, mean=[0.5] * 3, crop=1).recipe
    assert (recipe.size, recipe.mean, recipe.crop) == (96, (0.5,) * 3, 1)
    with pytest.raises(ExportError, match="divide them by 255"):
        load(module.state_dict(), mean=[124, 116, 104])


def test_a_hugging_face_resnet_loads_from_its_folder_or_its_weights(load, tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification

    shape = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = ResNetConfig(**shape, id2label=dict(enumerate(NAMES)))
    original, batch = ResNetForImageClassification(config).eval(), torch.randn(2, 3, 64, 64)
    original.save_pretrained(tmp_path / "hub")
    for model in (
        load_model("resnet18", tmp_path / "hub"),
        load(original.state_dict(), name="resnet18"),
    ):
        torch.testing.assert_close(model.module(batch), original(batch).logits)
        assert model.classes.names == NAMES


def test_a_live_module_is_exported(student, tmp_path):
    frames, labels = world.stream(32, seed=2)
    reference, out = world.write_folder(tmp_path / "home", frames), tmp_path / "live.acclimate"
    wrapped = nn.DataParallel(student.module) if not torch.cuda.is_available() else student.module
    export_module(wrapped, world.CLASSES, reference, out, size=world.SIZE, crop=1)
    with Classifier(out) as classifier:
        assert world.accuracy(world.play(classifier, frames), labels) > 0.9


def test_numbered_folders_are_put_in_the_order_that_the_model_learned(student, tmp_path):
    natural = [str(5 * label) for label in range(len(world.CLASSES))]
    for root, names in (("timm", natural), ("torchvision", sorted(natural))):
        for label, name in enumerate(names):
            world.write_folder(tmp_path / root / name, world.stream(4, 0, classes=[label])[0])
        found = _from_folder(tmp_path / root, len(names), student.module, world.RECIPE)
        assert list(found.names) == names
