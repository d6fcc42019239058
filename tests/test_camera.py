"""Live sources, against a real RTSP server on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import world
from acclimate import Camera, InputError
from acclimate.device import camera as camera_module

PASSWORD = "s3cret-word"
SYSTEM_PYTHON = "/usr/bin/python3"


def system_python_runs(code):
    command = [SYSTEM_PYTHON, "-c", code]
    return (
        Path(SYSTEM_PYTHON).exists() and not subprocess.run(command, capture_output=True).returncode
    )


class Rtsp:
    port = 0

    def start(self, width=160):
        script = Path(__file__).parent / "doubles/rtsp_server.py"
        command = [SYSTEM_PYTHON, script, str(self.port), str(width), PASSWORD]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/live"

    def stop(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def rtsp():
    if not system_python_runs("import gi; gi.require_version('GstRtspServer', '1.0')"):
        pytest.skip("needs the system packages that .ci/run installs")
    server = Rtsp()
    server.start()
    yield server
    server.stop()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_camera_outlives_a_stall_and_a_restart_at_another_size(rtsp, caplog, capfd):
    with Camera(rtsp.url, timeout_s=3) as camera:
        (watchdog := threading.Timer(120, camera.stop)).start()
        frames = iter(camera)
        assert next(frames).shape == (120, 160, 3)
        wait_until(lambda: camera.dropped_frames > 3)  # a slow reader gets no backlog

        rtsp.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "Lost the camera" in caplog.text)
        rtsp.process.send_signal(signal.SIGCONT)
        wait_until(lambda: camera.reconnections == 1)

        rtsp.stop()
        rtsp.start(width=320)
        assert any(frame.shape == (120, 320, 3) for frame in frames)
        watchdog.cancel()
    assert PASSWORD not in caplog.text + "".join(capfd.readouterr())


def test_opening_a_stalled_camera_gives_up(rtsp):
    rtsp.process.send_signal(signal.SIGSTOP)
    with pytest.raises(InputError, match=r"cannot open the camera rtsp://127\.0\.0\.1"):
        Camera(rtsp.url, timeout_s=0.5)


def test_a_wrong_password_is_not_repeated(cli, bundle_path, rtsp):
    done = cli("run", bundle_path, rtsp.url.replace(PASSWORD, "wr0ng-word"), status=1)
    assert "user name and password" in done.stderr
    assert "wr0ng" not in done.stdout + done.stderr


@pytest.mark.parametrize("stalled", [False, True])
def test_sigterm_ends_a_run_and_completes_its_video(bundle_path, rtsp, tmp_path, stalled):
    video = tmp_path / "annotated.mp4"
    with subprocess.Popen(
        [sys.executable, "-m", "acclimate", "run", bundle_path, "--jsonl", "--output", video],
        env={**os.environ, "ACCLIMATE_SOURCE": rtsp.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        lines = [process.stdout.readline() for _ in range(8)]
        if stalled:
            rtsp.process.send_signal(signal.SIGSTOP)
        process.terminate()
        lines += process.stdout
    rows = [json.loads(line) for line in lines if line.startswith("{")]
    assert process.returncode == 0
    assert rows[0]["source"] == f"rtsp://127.0.0.1:{rtsp.port}#0"
    assert PASSWORD not in "".join(lines)
    assert cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT) == len(rows)


@given(st.text(":/?#@&=.[]1a ", max_size=6), st.text(":/?#@&=.[]1a ", max_size=6))
def test_no_password_reaches_a_cameras_name(before, after):
    secret = f"{before}xyzzy{after}"
    for url in (
        f"rtsp://admin:{secret}@camera.invalid:554/live",
        f"http://camera.invalid/video?user=admin&password={secret}",
    ):
        assert "xyzzy" not in camera_module._parse(url)[0]


def test_a_gstreamer_pipeline_gives_bgr_frames():
    if not system_python_runs("import cv2"):
        pytest.skip("needs the system's python3-opencv, which has GStreamer")
    code = """
from acclimate import Camera
with Camera("videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48") as camera:
    frame = next(iter(camera))
print(camera.name, frame.shape, frame[0, 0].argmax())
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1] / "sdk")}
    printed = subprocess.check_output([SYSTEM_PYTHON, "-c", code], env=environment, text=True)
    assert printed.strip() == "gstreamer:videotestsrc (48, 64, 3) 2"


def test_a_region_is_classified_alone(cli, bundle_path, tmp_path):
    (left, _), (right, labels) = world.stream(8, seed=20), world.stream(8, seed=21)
    folder = world.write_folder(tmp_path / "frames", np.concatenate([left, right], axis=2))
    done = cli("run", bundle_path, folder, "--jsonl", "--roi", "0.5,0,0.5,1")
    assert [json.loads(line)["index"] for line in done.stdout.splitlines()] == labels.tolist()
    assert "from 0 to 1" in cli("run", bundle_path, folder, "--roi", "64,0,64,64", status=1).stderr


def test_show_needs_a_display_and_uses_one(cli, bundle_path, tmp_path):
    folder = world.write_folder(tmp_path / "frames", world.stream(3, seed=22)[0])
    assert "--output" in cli("run", bundle_path, folder, "--show", status=1, DISPLAY="").stderr
    pytest.importorskip("tkinter")
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as screen:
        try:
            display = f":{int(screen.stdout.readline())}"
            assert "3 frames" in cli("run", bundle_path, folder, "--show", DISPLAY=display).stderr
        finally:
            screen.terminate()
