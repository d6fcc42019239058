import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import world
from acclimate.bench import demo
from acclimate.cli import app
from acclimate.cloud.trainer import Settings

EXAMPLES = Path(__file__).parents[1] / "examples"
NIGHT = world.stream(120, seed=16, shift=world.night)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return world.write_folder(tmp_path_factory.mktemp("cli") / "frames", NIGHT)


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_run_prints_one_object_per_frame_in_natural_order(cli, bundle_path, folder):
    found = rows(cli("run", bundle_path, folder, "--jsonl"))
    assert [Path(row["source"]).name for row in found] == [f"frame{i}.png" for i in range(120)]
    assert found[0].keys() == {"source", "label", "index", "confidence", "condition"}
    assert (found[0]["condition"], found[-1]["condition"]) == ("home", "local-1")
    frozen = rows(cli("run", bundle_path, folder, "--jsonl", "--no-adapt"))
    shadowed = rows(cli("run", bundle_path, folder, "--jsonl", "--shadow"))
    assert [row.pop("shadow")["index"] for row in shadowed] == [row["index"] for row in found]
    assert shadowed == frozen


def test_run_reads_a_video_and_one_image(cli, bundle_path, folder, tmp_path):
    video = world.write_video(tmp_path / "clip.avi", NIGHT[:12])
    assert rows(cli("run", bundle_path, video, "--jsonl"))[-1]["source"] == f"{video}#11"
    assert "home" in cli("run", bundle_path, folder / "frame0.png").stdout


def test_an_unreadable_image_is_named_and_skipped(cli, bundle_path, tmp_path):
    folder = world.write_folder(tmp_path / "frames", NIGHT[:3])
    (folder / "frame1.png").write_text("not an image")
    done = cli("run", bundle_path, folder, "--jsonl", status=1)
    assert len(rows(done)) == 2
    assert "frame1.png is not a JPEG" in done.stderr


def test_mistakes_get_one_line(cli, bundle_path, folder, tmp_path):
    (cut := tmp_path / "cut.acclimate").write_bytes(bundle_path.read_bytes()[:-100])
    (junk := tmp_path / "junk.mp4").write_text("junk")
    (empty := tmp_path / "empty").mkdir()
    for message, *arguments in [
        ("damaged", "run", cut, folder),
        ("not an Acclimate bundle", "run", junk, folder),
        ("does not exist", "run", bundle_path, tmp_path / "nothing"),
        ("holds no JPEG", "run", bundle_path, empty),
        ("not a video", "run", bundle_path, junk),
        ("needs a token", "run", bundle_path, folder, "--server", "http://127.0.0.1:8470"),
        ("No such file", "run", bundle_path, folder, "--token-file", tmp_path / "nothing"),
        ("not a folder", "export", "resnet18", "--reference", junk, "--out", tmp_path / "out"),
        ("no trainer state", "fleet", "list", "--state", empty),
    ]:
        lines = cli(*arguments, status=1).stderr.splitlines()
        (line,) = (line for line in lines if "Serving on" not in line)
        assert message in line


def test_serve_run_and_fleet_as_separate_processes(cli, bundle_path, folder, tmp_path):
    state = ("--state", tmp_path / "trainer")
    command = [sys.executable, "-m", "acclimate", "serve", bundle_path, *state, "--port", "0"]
    with subprocess.Popen([*command, "--teacher", "resnet18"], stdout=subprocess.PIPE) as server:
        try:
            url = next(line for line in server.stdout if b"://" in line).split()[-1].decode()
            token = re.search(r"TOKEN=(\w+)", cli("fleet", "enroll", "gate", *state).stdout)[1]
            (tmp_path / "token").write_text(f"{token}\r\n", "utf-8-sig")
            run = ("run", bundle_path, folder, "--server", url)
            sent = re.search(r"(\d+) uploads", cli(*run, "--token-file", tmp_path / "token").stderr)
            assert int(sent[1]) >= 40
            assert re.search(rf"gate +{sent[1]} +valid", cli("fleet", "list", *state).stdout)
            assert "already enrolled" in cli("fleet", "enroll", "gate", *state, status=1).stderr
            assert "no live profile" in cli("fleet", "rollback", "c9", *state, status=1).stderr
            cli("fleet", "revoke", "gate", *state)
            refused = cli(*run, ACCLIMATE_TOKEN=token)
            assert refused.stderr.count("revoked") == 1
            assert len(refused.stdout.splitlines()) == len(NIGHT)
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_examples_run(bundle_path, folder, trainer, tmp_path):
    url, token, _ = trainer

    def example(name, *arguments):
        command = [sys.executable, EXAMPLES / name, bundle_path, *arguments]
        environment = {**os.environ, "ACCLIMATE_TOKEN": token}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    video = world.write_video(tmp_path / "clip.avi", NIGHT[:10])
    assert len(example("opencv_loop.py", video).splitlines()) == 10
    assert re.search(r"uploaded_frames=[1-9]", example("device_with_trainer.py", folder, url))


@pytest.mark.slow
def test_a_short_demo_runs_the_whole_loop_on_a_real_resnet(tmp_path, monkeypatch):
    phases = (demo.Phase("Night", "low_light", 130), demo.Phase("Taught", "low_light", 20, True))
    monkeypatch.setattr(demo, "PHASES", phases)
    monkeypatch.setattr(demo, "TRAINING", Settings(milestones=(32,), quiet_s=3))
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path)], catch_exceptions=False)
    logging.getLogger("acclimate").setLevel(logging.NOTSET)
    assert re.search(r"Uploaded [1-9]\d+ of 150 frames", result.stdout)
    assert "not a benchmark" in result.stdout
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
