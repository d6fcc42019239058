import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from acclimate import InputError
from acclimate.formats.folders import list_images
from acclimate.formats.preprocess import Recipe, prepare

PHOTO = skimage.data.chelsea()


def recipe(crop=0.875, interpolation="bilinear"):
    return Recipe(224, crop, interpolation, (0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("crop", [0.875, 0.95, 1.0])
@pytest.mark.parametrize(
    ("size", "tolerance"),
    [((224, 224), 0.05), ((451, 300), 0.05), ((97, 160), 0.05), ((1920, 1080), 1.2)],
)
def test_matches_timm_with_antialiasing(size, tolerance, crop, interpolation):
    grain = np.random.default_rng(0).normal(0, 25, (*size[::-1], 3))  # this would alias
    pixels = (cv2.resize(PHOTO, size) + grain).clip(0, 255).astype(np.uint8)
    transform = create_transform(224, crop_pct=crop, interpolation=interpolation, normalize=False)
    expected = transform(Image.fromarray(pixels)).permute(1, 2, 0).numpy()
    found = prepare(pixels, recipe(crop, interpolation), "rgb")
    assert np.abs(found.astype(int) - expected).mean() < tolerance


@given(st.integers(1, 2500), st.integers(1, 2500), st.floats(0.1, 1))
def test_any_frame_size_gives_a_square_of_the_same_colour(height, width, crop):
    frame = prepare(np.full((height, width, 3), (9, 99, 199), np.uint8), recipe(crop), "bgr")
    assert frame.shape == (224, 224, 3)
    assert (frame == (199, 99, 9)).all()


def test_all_kinds_of_input_agree(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "kätzchen.PNG", "PNG")
    expected = prepare(PHOTO, recipe(), "rgb")
    for image in (path, str(path), Image.fromarray(PHOTO)):
        assert np.array_equal(prepare(image, recipe()), expected)
    assert np.array_equal(prepare(PHOTO[:, :, ::-1], recipe(), "bgr"), expected)


def test_the_callers_array_is_not_kept():
    pixels = np.zeros((224, 224, 3), np.uint8)
    assert not np.shares_memory(prepare(pixels, recipe(1.0), "rgb"), pixels)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PHOTO)).save(path := tmp_path / "turned.png", exif=exif)
    assert np.array_equal(prepare(path, recipe()), prepare(PHOTO, recipe(), "rgb"))


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_other_pixel_modes_give_the_same_frame(tmp_path, mode):
    grey = Image.fromarray(PHOTO).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    (deep if mode == "I;16" else grey.convert(mode)).save(path := tmp_path / "image.tiff")
    assert np.array_equal(prepare(path, recipe()), prepare(grey, recipe()))


@pytest.mark.parametrize(
    ("image", "channels", "message"),
    [
        (PHOTO, None, "channels="),
        (PHOTO, "BRG", "channels="),
        (PHOTO / 255, "rgb", "uint8"),
        (PHOTO[:, :, 0], "rgb", "shape"),
        (PHOTO.transpose(2, 0, 1), "rgb", "shape"),
        (PHOTO[:0], "rgb", "shape"),
        (None, "rgb", "NoneType"),
        ("missing.jpg", None, "missing.jpg: No such file"),
    ],
)
def test_unusable_input_names_the_cause(image, channels, message):
    with pytest.raises(InputError, match=message):
        prepare(image, recipe(), channels)


def test_a_truncated_or_huge_file_is_refused(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        prepare(path, recipe())
    Image.new("1", (9000, 9000)).save(path := tmp_path / "huge.png")
    with pytest.raises(InputError, match="limit"):
        prepare(path, recipe())


def test_folders_are_read_in_natural_order_without_stray_files(tmp_path):
    wanted = ["a/frame2.JPG", "a/Frame10.jpg", "b2/x.png", "b10/x.webp"]
    for name in [*wanted, ".DS_Store", "a/._frame2.JPG", "notes.txt", ".thumbs/x.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in wanted]
