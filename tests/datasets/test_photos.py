import sys

import numpy as np
import pytest
from PIL import Image

import jitnet as jn
from jitnet.datasets import image_folder, photos
from jitnet.support import terminal

RED, BLUE, WHITE, ORIENTATION = (200, 30, 10), (10, 30, 200), (255, 255, 255), 0x0112


def put(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (9, 5), RED)).save(path, **options)
    return path


def test_images_come_in_the_order_of_their_paths_and_strays_are_passed_over(tmp_path):
    names = ["b é/2.PNG", "a/z/1.png", "a/0.JPG", "b é/1.jpeg"]
    for number, name in enumerate(names, 1):
        put(tmp_path / name, Image.new("L", (7 * number, 40 // number), 50 * number))
    for name in ("cover.png", ".trash/1.png", "a/.thumbnails/1.png"):
        put(tmp_path / name)
    for name in ("a/._0.JPG", "a/Thumbs.db", "a/notes.txt", "a/.DS_Store", "README"):
        (tmp_path / name).write_text("stray")
    (tmp_path / "empty").mkdir()
    x, y = image_folder(tmp_path, (4, 6))
    assert (x.shape, x.dtype) == ((4, 4, 6, 3), np.uint8)
    assert x.mean(axis=(1, 2, 3)).tolist() == [150, 100, 200, 50]
    assert y.tolist() == ["a", "a", "b é", "b é"]


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("1.png", Image.new("1", (3, 3), 1), {}, WHITE),
        ("1.png", Image.new("P", (3, 3), RED), {}, RED),
        ("1.png", Image.new("P", (3, 3), RED), {"transparency": 0}, WHITE),
        ("1.png", Image.new("RGBA", (3, 3), (0, 0, 100, 51)), {}, (204, 204, 224)),
        ("1.png", Image.new("LA", (3, 3), (0, 0)), {}, WHITE),
        ("1.png", Image.new("I;16", (3, 3), 257 * 90), {}, (90, 90, 90)),
        ("1.jpg", Image.new("CMYK", (3, 3), (55, 225, 245, 0)), {}, RED),
        ("1.jpg", Image.new("RGB", (900, 700), RED), {"progressive": True}, RED),
        ("1.jpg", Image.new("RGB", (3, 3), RED), {"format": "PNG"}, RED),
        ("1.bmp", Image.new("RGB", (1, 1), RED), {}, RED),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, image, options, expected):
    put(tmp_path / "a" / name, image, **options)
    x, _ = image_folder(tmp_path, 2)
    np.testing.assert_allclose(x, np.broadcast_to(expected, (1, 2, 2, 3)), atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_an_image_is_turned_upright(tmp_path, suffix, orientation, turns):
    upright, exif = np.full((96, 160, 3), BLUE, np.uint8), Image.Exif()
    upright[:48, :80], exif[ORIENTATION] = RED, orientation
    put(tmp_path / "a" / f"1.{suffix}", Image.fromarray(np.rot90(upright, turns)), exif=exif)
    (image,), _ = image_folder(tmp_path, (6, 10))
    np.testing.assert_allclose(image[::5, ::9], [[RED, BLUE], [BLUE, BLUE]], atol=6)


@pytest.mark.parametrize("name", ["bad.jpg", "bad.png"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_damaged_image_is_named(tmp_path, rng, name, share):
    put(tmp_path / "a" / "good.png")
    path = put(tmp_path / "a" / name, Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(jn.FormatError, match=f"{name}: it cannot be read as an image"):
        image_folder(tmp_path, 8)


def test_other_mistakes(tmp_path, monkeypatch):
    put(tmp_path / "1.png")
    with pytest.raises(jn.FormatError, match="Give each class a subfolder"):
        image_folder(tmp_path, 8)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        image_folder(tmp_path / "nowhere", 8)
    with pytest.raises(ValueError, match="size"):
        image_folder(tmp_path, 0)
    put(tmp_path / "a" / "1.tif", Image.new("F", (2, 2), 0.5))
    with pytest.raises(jn.FormatError, match=r"1\.tif: .* floats"):
        image_folder(tmp_path, 8)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"pip install pillow.*\[images\]"):
        image_folder(tmp_path, 8)


@pytest.mark.parametrize(("watched", "quiet"), [(True, 0), (False, 0), (True, 60)])
def test_progress_shows_if_it_takes_long_and_is_watched(
    tmp_path, monkeypatch, capsys, watched, quiet
):
    put(tmp_path / "a" / "1.png")
    monkeypatch.setattr(terminal, "is_watched", lambda: watched)
    monkeypatch.setattr(photos, "QUIET_SECONDS", quiet)
    image_folder(tmp_path, 8)
    assert ("1/1" in capsys.readouterr().err) == (watched and not quiet)
