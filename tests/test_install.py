"""Installs into new environments outside the checkout. These need the package index."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import world

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_plain_install_runs_a_bundle_and_the_cloud_extra_the_demo(
    origin, bundle_path, tmp_path
):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    url = "git+" + ROOT.as_uri().replace("//", "//localhost", 1)  # older pips want a host
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT).check_returncode()
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(sys.executable, "-m", "venv", "venv").check_returncode()
    pip, acclimate = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/acclimate"

    run(pip, "install", "--no-compile", f"acclimate @ {url}").check_returncode()
    assert "torch" not in run(pip, "list").stdout
    frames = world.write_folder(tmp_path / "frames", world.stream(80, 0, world.night)[0])
    assert "local-1" in run(acclimate, "run", bundle_path, frames).stdout
    assert "cloud extra" in run(acclimate, "demo").stderr

    run(pip, "install", "--no-compile", f"acclimate[cloud] @ {url}").check_returncode()
    assert run(pip, "list").stdout.count("opencv") == 1
    start = time.monotonic()
    done = run(acclimate, "demo")
    print(done.stdout, done.stderr, f"The demo took {time.monotonic() - start:.0f} s")
    assert re.search(r"downloaded 0\.[1-9]", done.stdout), "a profile reached the device"
    assert (tmp_path / "acclimate-demo/demo.png").exists()
