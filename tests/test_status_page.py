"""The operator's side of the API, and the whole API against its own schema."""

import os
import shutil
import subprocess
import sys

import httpx
import pytest
from fastapi import HTTPException
from fastapi.testclient import TestClient
from msgspec import structs
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

import world
from acclimate import Classifier
from acclimate.bench.simulation import Cloud, uploads_of
from acclimate.cloud import devices
from acclimate.cloud.api import create_app, throttle
from acclimate.cloud.server import Server
from acclimate.cloud.trainer import Settings
from world import play, until

NIGHT = world.stream(70, seed=30, shift=world.night)[0]
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def site(bundle, teacher, tmp_path):
    """A trainer with one profile, whose first class and one device are named in markup."""
    cloud, server = Cloud(bundle, teacher, tmp_path, 0, Settings(milestones=(64,))), Server()
    for upload in uploads_of(bundle, NIGHT):
        cloud.upload(upload.encode())
    cloud.work(0)
    header = structs.replace(bundle.header, classes=(MARKUP, *world.CLASSES[1:]))
    token = devices.enroll(cloud.database, MARKUP)[1]
    with server.answering(cloud.database, header):
        yield server, cloud, token, devices.new_password(cloud.database)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_an_operator_sees_the_fleet_and_rolls_back_in_a_browser(site, bundle):
    server, cloud, token, password = site
    with Classifier(bundle, server=server.url, token=token.encode()) as device:
        until(lambda: device.status().condition == "c1", lambda: play(device, NIGHT))
        play(device, [0 * NIGHT[0]] * 5)
    poll = f"{server.url}/v1/models/{bundle.header.model_id}/manifest"
    httpx.get(poll, headers={"Authorization": f"Bearer {token.secret}"})  # with no report
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": "me", "password": password})
        page.goto(server.url)
        name, seen, problems, _, backend, speed, budget, _ = page.locator(
            "#devices td"
        ).all_inner_texts()
        assert (name.strip(), problems.strip(), backend.strip()) == (
            MARKUP,
            "black",
            "onnxruntime (INT8)",
        )
        assert "s ago" in seen and "ms" in speed and "of 500.0 MB" in budget
        assert page.inner_text("body").count(MARKUP) == 2
        assert page.locator("img").count() == page.locator("#c1 img").count() == 6
        assert page.locator("img").first.evaluate("image => image.naturalWidth") == world.SIZE
        assert "% → " in page.inner_text("#c1")
        page.get_by_role("button", name="Roll back").click()
        assert "withdrawn" in page.inner_text("#c1")
        assert cloud.catalogue.conditions()[0].stage == "rolled back"
        page.get_by_role("button", name="Resume training").click()
        assert "learning" in page.inner_text("#c1")
        page.get_by_role("link", name="API").click()
        assert "POST /v1/models/{model}/uploads" in page.inner_text("body")
        browser.close()


def test_operator_routes_need_the_password_and_buttons_the_page(site):
    server, cloud, token, password = site
    button = "/conditions/c1/rollback?version=1&proof=guess"
    routes = [("GET", "/"), ("GET", "/metrics"), ("GET", "/frames/1"), ("POST", button)]
    with httpx.Client(base_url=server.url) as client:
        for auth in (None, ("me", ""), ("me", token.secret)):
            assert {client.request(*route, auth=auth).status_code for route in routes} == {401}
        statuses = [client.request(*route, auth=("me", password)).status_code for route in routes]
        assert statuses == [200, 200, 200, 403]
        devices.new_password(cloud.database)
        assert client.get("/", auth=("me", password)).status_code == 401
    assert cloud.catalogue.conditions()[0].version == 1


@pytest.mark.parametrize(
    ("scheme", "allowed", "status"),
    [("http", False, 403), ("http", True, 401), ("https", False, 401)],
)
def test_another_host_is_not_asked_for_the_password_in_the_clear(
    cloud, bundle, scheme, allowed, status
):
    app = create_app(cloud.database, bundle.header, allow_http=allowed)
    client = TestClient(app, base_url=f"{scheme}://trainer.invalid", client=("192.0.2.1", 1))
    assert client.get("/").status_code == status


def test_metrics_and_health_tell_the_truth(site):
    server, _, _, password = site
    assert httpx.get(f"{server.url}/health").status_code == 200
    server.activity.failing = True
    assert httpx.get(f"{server.url}/health").status_code == 503
    text = httpx.get(f"{server.url}/metrics", auth=("prometheus", password)).text
    families = text_string_to_metric_families(text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["acclimate_devices", "unseen"] == values["acclimate_conditions", "converged"] == 1
    assert values["acclimate_request_seconds_count", "health", "503"] == 1
    assert 64 <= values["acclimate_stored_frames",] <= len(NIGHT)


def test_a_device_over_its_rate_waits_and_others_do_not():
    now = [0.0]
    limits = throttle.Throttle(lambda: now[0])
    with pytest.raises(HTTPException) as refusal:
        for _ in range(throttle.BURST + 2):
            limits.request("loud")
    assert refusal.value.status_code == 429
    limits.request("quiet")
    now[0] += int(refusal.value.headers["Retry-After"])
    limits.request("loud")


@pytest.mark.parametrize("role", ["Devices", "Operators"])
def test_schemathesis_finds_no_crash(site, bundle, role, tmp_path):
    server, _, token, password = site
    credential = {
        "Devices": ["--header", f"Authorization: Bearer {token.secret}"],
        "Operators": ["--auth", f"me:{password}"],
    }
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\nmodel = "{bundle.header.model_id}"')
    options = "--seed 0 --max-examples 40 --checks not_a_server_error,status_code_conformance"
    done = subprocess.run(
        [
            *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
            *("run", f"{server.url}/openapi.json", "--include-tag", role, *credential[role]),
            *options.split(),
            *("--phases", "coverage,fuzzing", "--request-timeout", "10"),
        ],
        cwd=tmp_path,
        env={**os.environ, "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    assert "passed" in done.stdout
