from dataclasses import replace

import numpy as np
import pytest
import torch
from timm.models.resnet import Bottleneck, ResNet
from torch import nn

import world
from acclimate import Classifier, ExportError
from acclimate.cloud.student import Student
from acclimate_export import Classes, export_model, load_model

REFERENCE = world.stream(32, seed=2)[0]


def test_every_graph_is_checked_in_both_states(student):
    result = export_model(student, REFERENCE)
    checks = {(check.graph, check.state): check for check in result.checks}
    limits = {"probe": 1e-3, "probe-trt": 1e-3, "fp32": 1e-3, "fp16": 0.01, "int8": 0.1, "qdq": 0.1}
    assert checks.keys() == {(g, s) for g in limits for s in ("source", "adapted")}
    assert all(c.error < limits[c.graph] for c in result.checks)
    assert result.bundle.header.precision == "int8"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cardinality": 4, "base_width": 16},
        {"stem_type": "deep", "avg_down": True},
    ],
    ids=["bottleneck", "resnext", "resnet-d"],
)
def test_device_and_trainer_both_match_pytorch(student, options):
    torch.manual_seed(0)
    module = ResNet(Bottleneck, (1,) * 4, 8, channels=(16,) * 4, zero_init_last=False, **options)
    for _ in range(20):
        module(world.normalised(REFERENCE[:8]))  # gives the statistics real values
    bundle = export_model(replace(student, module=module), REFERENCE, "fp32").bundle
    assert module.training, "the caller's module is left as it was"
    expected = module.eval()(world.normalised(REFERENCE)).detach()
    with Classifier(bundle, adapt=False) as frozen:
        served = np.stack([p.probabilities for p in world.play(frozen, REFERENCE)])
    np.testing.assert_allclose(served, expected.softmax(1), atol=1e-4)
    rebuilt = Student(bundle, bundle.source).logits(REFERENCE)
    np.testing.assert_allclose(rebuilt, expected, atol=0.1 * float(expected.abs().max()))


def test_the_model_id_ignores_reference_and_precision_but_not_preprocessing(student, bundle):
    assert export_model(student, REFERENCE, "fp32").bundle.header.model_id == bundle.header.model_id
    recipe = world.Recipe(64, 0.9, "bilinear", world.RECIPE.mean, world.RECIPE.deviation)
    other = export_model(replace(student, recipe=recipe), REFERENCE).bundle
    assert other.header.model_id != bundle.header.model_id


def test_int8_is_not_the_default_where_it_costs_accuracy(student):
    module = world.network()
    module.load_state_dict(student.module.state_dict())
    with torch.no_grad():  # the same function, with one channel that swamps the layer's range
        block = module.layer1[0]
        block.bn1.weight[0] *= 3000
        block.bn1.bias[0] *= 3000
        block.conv2.weight[:, 0] /= 3000
    awkward = replace(student, module=module)
    result = export_model(awkward, REFERENCE)
    assert result.int8_cost > 0.01
    assert result.bundle.header.precision == "fp32"
    assert export_model(awkward, REFERENCE, "int8").bundle.header.precision == "int8"


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ([nn.BatchNorm2d(8), nn.SiLU()], "unsupported SiLU"),
        ([nn.ReLU()], "without batch normalisation"),
        ([nn.GroupNorm(2, 8)], "unsupported GroupNorm"),
    ],
)
def test_other_networks_are_refused_with_the_reason(student, layers, reason):
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8)]
    module = nn.Sequential(nn.Conv2d(3, 8, 3), *layers, *head)
    with pytest.raises(ExportError, match=reason):
        export_model(replace(student, module=module), REFERENCE)


def test_bad_arguments_name_the_fix(student):
    with pytest.raises(ExportError, match="at least 16"):
        export_model(student, REFERENCE[:3])
    with pytest.raises(ExportError, match="8 outputs, but there are 2"):
        export_model(replace(student, classes=Classes.of(["a", "b"])), REFERENCE)
    with pytest.raises(ExportError, match="no model 'resnet19'"):
        load_model("resnet19")


def test_a_plain_name_brings_its_own_recipe_and_classes():
    model = load_model("resnet18")
    assert (model.recipe.crop, model.recipe.interpolation) == (0.95, "bicubic")
    assert (model.classes.names[0], model.classes.ids[0]) == ("tench", "n01440764")
