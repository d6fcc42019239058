"""A real server on loopback."""

import socket
import subprocess
import threading

import httpx
import pytest

import world
from acclimate import Classifier, InputError
from acclimate.cloud import devices, rounds
from acclimate.cloud.database import Database
from acclimate.cloud.server import Server
from acclimate.formats import upload
from acclimate.formats.descriptor import SIZE
from acclimate.formats.signing import Token
from world import play, until

NIGHT = world.stream(260, seed=15, shift=world.night)[0]


@pytest.fixture
def client(trainer, bundle):
    url, token, _ = trainer
    headers = {"Authorization": f"Bearer {Token.parse(token).secret}"}
    with httpx.Client(base_url=f"{url}/v1/models/{bundle.header.model_id}", headers=headers) as c:
        yield c


def an_upload(bundle, jpeg=None):
    header = upload.Header(bundle.header.model_id, (1.0,) * SIZE, (1.0,) * SIZE)
    return (upload.Upload(header, jpeg) if jpeg else upload.Upload.of(header, NIGHT[0])).encode()


def test_a_live_device_is_taught_while_the_api_stays_up(trainer, bundle, client, monkeypatch):
    url, token, _ = trainer
    training, release, distil = threading.Event(), threading.Event(), rounds.distillation.distil

    def held(*arguments):
        training.set()
        release.wait(90)
        return distil(*arguments)

    monkeypatch.setattr(rounds.distillation, "distil", held)
    with Classifier(bundle, server=url, token=token) as classifier:
        until(training.is_set, lambda: play(classifier, NIGHT))
        assert client.post("/uploads", content=an_upload(bundle)).status_code == 204
        assert client.get("/manifest").status_code == 200
        release.set()
        until(lambda: classifier.status().condition == "c1", lambda: play(classifier, NIGHT[:20]))
    assert classifier.status().trainer_problem is None


def test_each_route_needs_a_valid_token(trainer, client):
    routes = [("GET", "/manifest"), ("GET", "/profiles/c1/1"), ("POST", "/uploads")]
    for header in ("", "Bearer wrong"):
        for route in routes:
            assert client.request(*route, headers={"Authorization": header}).status_code == 401
    devices.revoke(trainer[2], "camera")
    assert [client.request(*route).status_code for route in routes] == [401] * 3


def test_tokens_are_not_stored(trainer, tmp_path):
    secret = Token.parse(trainer[1]).secret.encode()
    assert not any(secret in path.read_bytes() for path in (tmp_path / "trainer").iterdir())


def test_bad_uploads_are_refused_and_a_repeat_is_stored_once(trainer, client, bundle):
    assert client.post("/uploads", content=b"nonsense").status_code == 422
    assert client.post("/uploads", content=an_upload(bundle, b"not a jpeg")).status_code == 422
    assert client.post("/uploads", content=bytes(upload.MAX_BYTES + 1)).status_code == 413
    for _ in range(2):
        assert client.post("/uploads", content=an_upload(bundle)).status_code == 204
    assert devices.list_devices(trainer[2])[0].uploads == 1


def test_another_model_is_told_so(trainer, client):
    response = client.get(f"{trainer[0]}/v1/models/other/manifest")
    assert (response.status_code, "same bundle" in response.text) == (404, True)


def test_a_trainer_that_is_down_costs_one_message_and_no_frames(bundle, teacher, tmp_path, caplog):
    database = Database(tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # bound but not listening, so connections are refused
        port = reserved.getsockname()[1]
        token = devices.enroll(database)[1].encode()
        classifier = Classifier(bundle, server=f"http://127.0.0.1:{port}", token=token, replay=True)
        assert play(classifier, NIGHT[:100])[-1].condition == "local-1"
        until(lambda: classifier.status().trainer_problem)
    with classifier, Server(port=port).running(bundle, database, teacher):
        until(lambda: classifier.status().uploaded_frames >= 30)
        classifier.close()
    assert caplog.text.count("Cannot reach the trainer") == 1


def test_a_token_never_goes_to_another_host_over_plain_http(bundle):
    token = Token("0" * 32, bytes(32)).encode()
    with pytest.raises(InputError, match="https"):
        Classifier(bundle, server="http://trainer.invalid", token=token)


def test_tls(bundle, teacher, tmp_path, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    database, server = Database(tmp_path), Server(tls=(certificate, key))
    token = devices.enroll(database)[1].encode()
    with server.running(bundle, database, teacher):
        with Classifier(bundle, server=server.url, token=token) as untrusting:
            until(lambda: "CERTIFICATE" in (untrusting.status().trainer_problem or ""))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with Classifier(bundle, server=server.url, token=token) as trusting:
            until(lambda: trusting.status().downloaded_bytes)
