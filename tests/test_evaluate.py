import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from msgspec.structs import replace

import world
from acclimate.bench.evaluation.footage import find_clips
from acclimate.bench.evaluation.replay import replay
from acclimate.bench.evaluation.report import page
from acclimate.bench.evaluation.scores import summarise
from acclimate.formats.bundle import Bundle
from acclimate.formats.folders import list_images

ROOT = Path(__file__).parents[1]
NIGHT, LABELS = world.stream(480, seed=40, shift=world.night)


def class_folders(root, frames, labels):
    for label in set(labels):
        world.write_folder(root / world.CLASSES[label], frames[labels == label])
    return root


@pytest.fixture(scope="module")
def evaluated(bundle):
    def evaluate(source, teacher, label_file=None):
        clips = find_clips([source], label_file, bundle.header)
        result = replay(bundle, clips, teacher)
        return summarise(result, clips, world.CLASSES, teacher and teacher.name), result

    return evaluate


def test_class_folders_are_shuffled_and_each_mode_gains(evaluated, teacher, tmp_path):
    summary, result = evaluated(class_folders(tmp_path, NIGHT, LABELS), teacher)
    late = summary["sources"][0]["second_half"]["accuracy"]
    assert late["frozen"] + 0.1 < late["device"]
    assert 1 - late["cloud"] < 0.7 * (1 - late["device"])
    assert len({row.label for row in result.rows[:20]}) > 3
    assert summary["frames"] == len(NIGHT) > summary["uploaded_frames"] > 0
    gained = summary["fixed"]["cloud"] - summary["broken"]["cloud"]
    whole = summary["accuracy"]
    assert gained == round(len(NIGHT) * (whole["cloud"] - whole["frozen"]))


def test_labels_change_the_score_and_no_answer(evaluated, teacher, tmp_path):
    folder = world.write_folder(tmp_path / "frames", NIGHT[:200])
    rows = (f"frame{index}.png;{world.CLASSES[label]}\n" for index, label in enumerate(LABELS))
    (table := tmp_path / "truth.csv").write_text("".join(rows))
    (labelled, first), (unlabelled, second) = (evaluated(folder, teacher, t) for t in (table, None))
    assert [row.answers for row in first.rows] == [row.answers for row in second.rows]
    assert (labelled["measure"], unlabelled["measure"]) == ("accuracy", "agreement")
    shown = BeautifulSoup(page(unlabelled, second, world.CLASSES, []), "html.parser").get_text()
    assert "accuracy" not in (json.dumps(unlabelled) + shown).lower()


def test_the_page_is_self_contained_and_names_stay_text(evaluated, tmp_path):
    root = class_folders(tmp_path / '<i id="mine">', NIGHT[:80], LABELS[:80])
    summary, result = evaluated(root, None)
    summary["classes"][0]["name"] = markup = '<b id="mine">"'
    soup = BeautifulSoup(page(summary, result, [markup] * 8, [markup]), "html.parser")
    assert not soup.select("#mine, script, link")
    assert {image["src"][:5] for image in soup.select("img")} == {"data:"}
    assert markup in soup.get_text()


def test_without_a_teacher_the_command_says_so_and_counts_bad_files(cli, bundle, tmp_path):
    path, out = tmp_path / "own.acclimate", tmp_path / "out/figures.json"
    Bundle(replace(bundle.header, class_ids=world.CLASSES), bundle.tensors).save(path)
    folder = class_folders(tmp_path / "night", NIGHT[:120], LABELS[:120])
    (folder / "disc/broken.JPG").write_text("junk")
    (folder / ".DS_Store").touch()
    video = world.write_video(tmp_path / "clip.avi", NIGHT[:10])
    done = cli("evaluate", path, folder, video, "--json", out, status=1)
    figures = json.loads(out.read_text())
    assert "No usable teacher" in done.stdout
    assert "broken.JPG" in done.stderr
    assert (figures["frames"], figures["scored_frames"], figures["uploaded_frames"]) == (
        130,
        120,
        0,
    )
    assert figures["accuracy"]["cloud"] == figures["accuracy"]["device"]


def test_the_guide_goes_from_checkpoint_to_report(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, domain, count in (("train", "photo", 24), ("footage", "cartoon", 16)):
        for kind in ("dog", "guitar", "house"):
            (folder := tmp_path / name / kind).mkdir(parents=True)
            for path in list_images(data / "pacs" / domain / kind)[:count]:
                (folder / path.name).write_bytes(path.read_bytes())
    script = ROOT / "examples/train_student.py"
    subprocess.run([sys.executable, script, "train", "student.pt"], check=True)
    guide = (ROOT / "docs/own-model.md").read_text()
    install, *commands = re.search(r"```sh\n(.*?)```", guide, re.DOTALL)[1].splitlines()
    assert install == 'pip install ".[cloud]"'
    exported, evaluated = (cli(*shlex.split(command)[1:]).stdout for command in commands)
    assert "3 classes: dog, guitar, house" in exported
    assert "Teacher: google/siglip-base-patch16-224, from the class names" in evaluated
    assert "Accuracy on 48 of 48 frames" in (tmp_path / "report.html").read_text()
