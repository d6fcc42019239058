"""The device's side of a bad or metered link."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

import world
from acclimate import Classifier, InputError, TrainerError
from acclimate.bench.fleet.proxy import FlakyProxy
from acclimate.bench.speed.changing import fleet
from acclimate.cloud.devices import list_devices
from acclimate.device import folder as folder_module
from acclimate.device import spool, uplink
from acclimate.device.budget import DAY_S, Budget
from acclimate.device.folder import StateFolder
from acclimate.device.http import HttpTransport
from acclimate.formats.signing import Token
from world import play, until

NIGHT = world.stream(260, seed=15, shift=world.night)[0]


@pytest.fixture
def link(bundle, teacher, monkeypatch):
    """A proxy before the real API, a token, and the trainer behind it."""
    monkeypatch.setattr(uplink.random, "uniform", lambda *_: 0.02)
    with (
        fleet(bundle, teacher) as (url, token, cloud),
        FlakyProxy(int(url.rpartition(":")[2])) as proxy,
    ):
        yield proxy, token, cloud


def test_a_backlog_survives_a_restart_and_crosses_a_bad_link_once(bundle, link, tmp_path):
    proxy, token, cloud = link
    proxy.down = True
    with Classifier(bundle, tmp_path, proxy.url, token, replay=True) as device:
        assert play(device, NIGHT)[-1].condition == "local-1"
    backlog = device.status().spooled_frames
    assert backlog > 100
    with Classifier(bundle, tmp_path) as offline:
        assert offline.status().spooled_frames == backlog
    proxy.down, proxy.loss = False, 0.04
    with Classifier(bundle, tmp_path, proxy.url, token) as device:
        until(lambda: not list(tmp_path.rglob("spool-*")))
        assert list_devices(cloud.database)[0].uploads == backlog
        cloud.work(60)
        until(lambda: device.status().condition == "c1", lambda: play(device, NIGHT[:20]))
    assert proxy.troubles.keys() == {"drop", "delay", "cut"}
    assert proxy.carried_bytes <= device.status().budget_used_bytes


def test_the_budget_binds_across_retries_and_restarts(bundle, link, tmp_path):
    proxy, token, cloud = link
    proxy.loss = 0.05
    for frames in (NIGHT, NIGHT[:1], NIGHT[:1]):
        with Classifier(bundle, tmp_path, proxy.url, token, replay=True, budget_mb=0.3) as device:
            play(device, frames)
            until(lambda: "budget" in (device.status().trainer_problem or ""))
        assert device.status().spooled_frames
    assert 100_000 < proxy.carried_bytes <= device.status().budget_used_bytes <= 300_000
    assert list_devices(cloud.database)[0].uploads


def test_a_download_that_would_break_the_budget_is_never_sent(bundle, link):
    proxy, token, cloud = link
    cloud.catalogue.add_profile(1, 1, bytes(200_000), 0, (0, 0))
    budget, model = Budget(StateFolder(None, ""), 0.1), bundle.header.model_id
    transport = HttpTransport(proxy.url, Token.parse(token).secret, model, budget, allow_http=False)
    with pytest.raises(TrainerError, match="budget"):
        transport.profile("c1", 1)
    assert proxy.carried_bytes < 2000


@given(st.lists(st.integers(1, 300_000) | st.sampled_from(["crash", "stop"]), max_size=40))
def test_a_crash_never_gives_spent_bytes_back(tmp_path_factory, events):
    folder, spent = StateFolder(tmp_path_factory.mktemp("budget"), "model"), 0
    budget = Budget(folder, 500)
    for event in events:
        if event == "stop":
            budget.close()
        if isinstance(event, str):
            budget = Budget(folder, 500)
        else:
            budget.charge(event)
            spent += event
        assert spent <= budget.used <= 2 * spent + 2**14 * len(events)


def test_the_budget_renews_after_a_day_of_running_whatever_the_clock_starts_at(tmp_path):
    folder, now = StateFolder(tmp_path, "model"), [5e6]
    Budget(folder, 1, lambda: now[0]).charge(10**6)
    left = []
    for _ in range(3):
        now[0] = 0
        budget = Budget(folder, 1, lambda: now[0])
        now[0] = 0.4 * DAY_S
        left.append(budget.left())
    assert left == [0, 0, 10**6]
    with pytest.raises(InputError, match="above 0"):
        Budget(folder, float("nan"))


@pytest.mark.parametrize("value", ["120", "Sun, 06 Nov 1994 08:51:37 GMT"])
def test_retry_after_is_honoured_without_a_clock(bundle, value, monkeypatch):
    requests = []

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response_only(503)
            self.send_header("Date", "Sun, 06 Nov 1994 08:49:37 GMT")
            self.send_header("Retry-After", value)
            self.end_headers()

    monkeypatch.setattr(uplink.random, "uniform", lambda *_: 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, token = f"http://127.0.0.1:{server.server_port}", Token("0" * 32, bytes(32)).encode()
        with Classifier(bundle, server=url, token=token, replay=True) as device:
            play(device, NIGHT[:100])
            until(lambda: device.status().trainer_problem)
            time.sleep(0.2)
        server.shutdown()
    assert len(requests) == 1


def test_the_spool_is_bounded_and_outlives_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", 50)
    folder = StateFolder(tmp_path, "model")
    first = spool.Spool(folder)
    assert [first.offer([bytes([n]) * 10] * 2) for n in range(4)] == [2, 2, 1, 0]
    first.save()
    min(tmp_path.rglob("spool-*")).write_bytes(b"decayed")
    sent = []
    spool.Spool(folder).send(sent.append, 99)
    assert [data[0] for data in sent] == [1, 1, 2]


def test_a_full_disk_leaves_the_spool_in_memory_with_one_warning(
    bundle, link, tmp_path, monkeypatch, caplog
):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(folder_module, "write_atomically", full)
    proxy, token, cloud = link
    proxy.down = True
    with Classifier(bundle, tmp_path, proxy.url, token, replay=True) as device:
        play(device, NIGHT)
        proxy.down = False
        until(lambda: not device.status().spooled_frames)
    assert list_devices(cloud.database)[0].uploads > 100
    assert caplog.text.count("Cannot use the state folder") == 1


def test_live_frames_wait_for_neither_the_disk_nor_the_link(bundle, link, tmp_path, monkeypatch):
    proxy, token, _ = link
    writers, release = set(), threading.Event()

    def stalled(*_):
        writers.add(threading.current_thread())
        release.wait(30)

    with Classifier(bundle, tmp_path, proxy.url, token) as device:
        monkeypatch.setattr(folder_module, "write_atomically", stalled)
        until(lambda: writers, lambda: play(device, NIGHT))
        play(device, NIGHT)
        assert threading.current_thread() not in writers
        release.set()
