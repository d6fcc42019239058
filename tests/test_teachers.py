import numpy as np
import pytest
from msgspec import structs

import world
from acclimate import TrainerError
from acclimate.cloud.teachers import Reference, choice, choose_teacher, load_teacher
from acclimate.cloud.teachers.base import Encoder, Head
from acclimate.cloud.teachers.classifier import imagenet_aliases, matching_rows
from acclimate.formats.bundle import Bundle

FRAMES, LABELS = world.stream(160, seed=30)


def named(bundle, names):
    header = structs.replace(bundle.header, classes=tuple(names), class_ids=tuple(names))
    return Bundle(header, bundle.tensors)


@pytest.fixture
def chosen(bundle, teacher, monkeypatch):
    """Chooses for shapes, where SigLIP's part is played by a teacher that may mistake names."""

    def choose(reference, *, knows_names):
        class Reader:
            name, features = "reader", teacher.features
            logits = Head(*(np.roll(t, not knows_names, 0) for t in (head.weight, head.bias)))

        monkeypatch.setattr(choice, "NamesTeacher", lambda _: Reader())
        said = []
        return choose_teacher(named(bundle, world.CLASSES), None, reference, said.append), said

    head = teacher.logits
    return choose


@pytest.mark.parametrize("labels", [LABELS, None])
def test_names_are_enough_where_the_teacher_knows_them(chosen, labels):
    teacher, (verdict,) = chosen(Reference(FRAMES, labels), knows_names=True)
    assert teacher.name == "reader"
    assert "from the class names" in verdict


def test_meaningless_names_get_a_head_fitted_on_the_reference(chosen):
    teacher, said = chosen(Reference(FRAMES, LABELS), knows_names=False)
    assert said[0].startswith("Passed over")
    assert "fitted on the reference" in said[1]
    frames, labels = world.stream(200, seed=31, shift=world.night)
    assert np.mean(teacher.logits(teacher.features(frames), 1).argmax(1) == labels) > 0.8


@pytest.mark.parametrize("reference", [Reference(FRAMES, None), None])
def test_with_no_usable_teacher_it_says_so(chosen, reference):
    teacher, said = chosen(reference, knows_names=False)
    assert teacher is None
    assert said[-1].startswith("No usable teacher")


def test_a_named_teacher_that_is_worse_at_home_is_refused_with_the_figures(bundle):
    with pytest.raises(TrainerError, match=r"right on \d+% of 96 .* student on \d+%"):
        choose_teacher(bundle, "resnet18", Reference(FRAMES, LABELS), print)


def test_imagenet_classes_match_by_id_or_any_of_their_names(bundle):
    header = named(bundle, ["Golden_Retriever", "n01440764", "Carassius auratus"]).header
    assert matching_rows(header, imagenet_aliases()) == [207, 0, 1]
    with pytest.raises(TrainerError, match="crane"):  # a bird, or a machine
        matching_rows(named(bundle, ["tench", "crane"]).header, imagenet_aliases())


def test_a_users_own_teacher_is_matched_by_name(bundle, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
    model = ViTForImageClassification(ViTConfig(**shape, id2label={0: "Van", 1: "cat", 2: "BUS"}))
    model.save_pretrained(tmp_path)
    ViTImageProcessor().save_pretrained(tmp_path)
    teacher = load_teacher(named(bundle, ["bus", "van"]), str(tmp_path))
    np.testing.assert_array_equal(teacher.logits.weight, model.classifier.weight.detach()[[2, 0]])
    assert teacher.logits(teacher.features(FRAMES[:3])).shape == (3, 2)
    with pytest.raises(TrainerError, match="tram"):
        load_teacher(named(bundle, ["bus", "tram"]), str(tmp_path))


def test_a_levelling_teacher_sees_flat_frames_stretched_and_others_as_they_are():
    encoder = Encoder(None, world.SIZE, (0, 0, 0), (1 / 255,) * 3, levels=True)
    vivid = np.where(FRAMES[0] > 100, 200, 30).astype(np.uint8)
    flat, blank = vivid // 16, np.zeros_like(vivid)
    seen = encoder.inputs(np.stack([vivid, flat, blank])).permute(0, 2, 3, 1).cpu().numpy()
    assert np.allclose(seen[0], vivid, atol=0.01)
    assert seen[1].std() > 30 > 5 * flat.std()
    assert np.corrcoef(seen[1].ravel(), vivid.ravel())[0, 1] > 0.8
    assert np.ptp(seen[2]) == 0


def test_recentring_removes_a_conditions_offset_whatever_the_class_mix():
    rng, means = np.random.default_rng(0), 3 * np.eye(4, dtype=np.float32)
    labels = rng.choice(4, 300, p=[0.7, 0.1, 0.1, 0.1])
    features = means[labels] + rng.normal(0, 0.4, (300, 4)) + [0, 2.8, 0, 0]
    head = Head(np.eye(4), np.zeros(4), means)
    assert np.mean(head(features).argmax(1) == labels) < 0.8
    assert np.mean(head(features, diversity=1).argmax(1) == labels) > 0.97
