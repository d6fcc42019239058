import zlib
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import world
from acclimate import FormatError, InputError
from acclimate.formats import profile, signing, thumbnail, upload
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import SIZE
from acclimate.formats.manifest import Entry, Manifest
from acclimate.formats.pack import Pack

DESCRIPTOR = (1.0,) * SIZE


@pytest.fixture(scope="module")
def adapted(bundle):
    source, rng = bundle.source, np.random.default_rng(0)
    conv = bundle.header.network.convs[1]
    parameters = replace(
        source,
        gamma=source.gamma + 0.1,
        mean=source.mean - 0.5,
        variance=source.variance / 400,
        deltas={conv.name: rng.normal(0, 0.01, conv.shape).astype(np.float32)},
        logit_scale=0.8,
    )
    return profile.Profile(
        profile.Header(bundle.header.model_id, "c1", 1, DESCRIPTOR, 5), parameters
    )


@pytest.fixture(scope="module")
def files(bundle, adapted):
    """Each kind's bytes and its reader."""
    model = bundle.header.model_id
    frame = upload.Upload.of(upload.Header(model, DESCRIPTOR, DESCRIPTOR), world.stream(1, 0)[0][0])
    manifest = Manifest(model, 1, (Entry("c1", DESCRIPTOR, 1, False),))
    return {
        "bundle": (bundle.encode(), Bundle.decode),
        "profile": (adapted.encode(bundle), lambda data: profile.Profile.decode(data, bundle)),
        "upload": (frame.encode(), lambda data: upload.Upload.decode(data).frame()),
        "manifest": (manifest.encode(), Manifest.decode),
        "pack": (Pack(manifest.encode(), {"c1": b"signed"}).encode(), Pack.decode),
    }


KINDS = pytest.mark.parametrize("kind", ["bundle", "profile", "upload", "manifest", "pack"])


@KINDS
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255), cut=st.booleans())
def test_any_damage_is_noticed(files, kind, place, flip, cut):
    data, read = files[kind]
    at = int(place * len(data))
    with pytest.raises(FormatError):
        read(data[:at] if cut else data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])


@KINDS
@given(at=st.integers(0, 3000), patch=st.binary(max_size=6) | st.sampled_from([b"-1", b"[[", b"9"]))
def test_malformed_content_with_a_good_checksum_is_read_or_refused(files, kind, at, patch):
    data, read = files[kind]
    start = data.index(b"\n") + 1
    body = data[start + 4 :]
    body = body[:at] + patch + body[at + len(patch) :]
    with suppress(FormatError):
        assert read(data[:start] + zlib.crc32(body).to_bytes(4, "little") + body) is not None


def test_another_kind_or_a_newer_version_is_named(files):
    with pytest.raises(FormatError, match="an Acclimate profile, not a bundle"):
        Bundle.decode(files["profile"][0])
    with pytest.raises(FormatError, match=r"version 2.*upgrade"):
        Bundle.decode(files["bundle"][0].replace(b"bundle 1\n", b"bundle 2\n", 1))


def test_a_profile_survives_its_encoding(bundle, adapted):
    before = adapted.parameters
    after = profile.Profile.decode(adapted.encode(bundle), bundle).parameters
    np.testing.assert_allclose(after.gamma, before.gamma, atol=1e-3)
    np.testing.assert_allclose(after.mean, before.mean, atol=1e-3)
    np.testing.assert_allclose(after.variance, before.variance, rtol=5e-3, atol=1e-7)
    assert after.logit_scale == 0.8
    for name, delta in before.deltas.items():
        assert np.linalg.norm(after.deltas[name] - delta) < 0.1 * np.linalg.norm(delta)


def test_a_foreign_or_non_finite_profile_is_refused(bundle, adapted):
    foreign = replace(adapted, header=msgspec.structs.replace(adapted.header, model_id="other"))
    with pytest.raises(FormatError, match="is for model other"):
        profile.Profile.decode(foreign.encode(bundle), bundle)
    broken = replace(adapted, parameters=replace(bundle.source, beta=bundle.source.beta * np.nan))
    with pytest.raises(FormatError, match="not finite"):
        profile.Profile.decode(broken.encode(bundle), bundle)


def test_pure_noise_can_be_uploaded():
    frame = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    sent = upload.Upload.of(upload.Header("m", DESCRIPTOR, DESCRIPTOR), frame).encode()
    assert np.abs(upload.Upload.decode(sent).frame().astype(int) - frame).mean() < 10


def test_an_upload_keeps_the_detail_of_a_frame_with_little_contrast():
    frame = (world.stream(1, 0)[0][0] * 0.06 + 20).round().astype(np.uint8)
    sent = upload.Upload.of(upload.Header("m", DESCRIPTOR, DESCRIPTOR), frame).frame()
    assert (sent.astype(int) - frame).std() < 0.75  # quality 92 gives 0.8


def test_signatures_bind_the_data_and_the_key():
    key, other = bytes(range(32)), bytes(32)
    signed = signing.sign(b"data", key)
    assert signing.verify(signed, signing.public_key(key)) == b"data"
    for data, signer in ((signed, other), (b"D" + signed[1:], key), (b"data", key)):
        with pytest.raises(FormatError, match="signature"):
            signing.verify(data, signing.public_key(signer))


def test_a_token_tolerates_whitespace_but_not_truncation():
    token = signing.Token("ab" * 16, bytes(32))
    assert signing.Token.parse(f" {token.encode()}\r\n") == token
    with pytest.raises(InputError, match="fleet enroll"):
        signing.Token.parse(token.encode()[:-1])


def test_noise_makes_a_duplicate_and_a_small_object_does_not():
    (scene, other), _ = world.stream(2, seed=0)
    noisy = (scene + np.random.default_rng(0).normal(0, 8, scene.shape)).clip(0, 255)
    visited = scene.copy()
    visited[2:14, 2:14] = 255
    known = thumbnail.thumbnail(scene)
    found = [
        thumbnail.is_duplicate(thumbnail.thumbnail(frame), known)
        for frame in (noisy.astype(np.uint8), visited, other)
    ]
    assert found == [True, False, False]
