import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from jitnet.datasets import digits, download, fashion_mnist, images
from jitnet.errors import FormatError

NAMES = list(images.FASHION_CHECKSUMS)
needs_debian_package = pytest.mark.skipif(
    not images.DEBIAN_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist"
)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def small_files(shade):
    pair = idx(np.full((2, 28, 28), shade, np.uint8)), idx(np.array([9, 0], np.uint8))
    return dict(zip(NAMES, pair * 2, strict=True))


def write_small_files(folder, shade):
    folder.mkdir(exist_ok=True)
    for name, content in small_files(shade).items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))


@pytest.fixture(autouse=True)
def never_the_real_publisher(monkeypatch, tmp_path):
    monkeypatch.setattr(images, "FASHION_SOURCES", ())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def published(monkeypatch, tmp_path):
    """A folder of small files on a local server, which is second to a source that has none."""
    folder = tmp_path / "published"
    write_small_files(folder, shade=7)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # A client that stops early breaks the pipe.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        checksums = {name: hashlib.sha256(c).hexdigest() for name, c in small_files(7).items()}
        monkeypatch.setattr(images, "FASHION_SOURCES", (url + "gone/", url))
        monkeypatch.setattr(images, "FASHION_CHECKSUMS", checksums)
        monkeypatch.setattr(images, "DEBIAN_FOLDER", tmp_path / "debian")
        yield folder
        server.shutdown()


def test_digits_have_a_fixed_stratified_split():
    (x, y), (x_test, y_test) = digits()
    assert (x.shape, x_test.shape) == ((1438, 8, 8), (359, 8, 8))
    assert (x.dtype, y.dtype, x.max()) == (np.uint8, np.int64, 16)
    assert np.bincount(y_test).tolist() == [36, 36, 35, 37, 36, 36, 36, 36, 35, 36]


def test_digits_are_scikit_learns():
    theirs = pytest.importorskip("sklearn.datasets").load_digits()
    ours = [[*image.flat, label] for x, y in digits() for image, label in zip(x, y, strict=True)]
    assert sorted(ours) == sorted(np.column_stack([theirs.data, theirs.target]).tolist())


@needs_debian_package
def test_the_real_fashion_mnist():
    (x, y), (x_test, y_test) = fashion_mnist()
    assert (x.shape, x_test.shape) == ((60_000, 28, 28), (10_000, 28, 28))
    assert (x.dtype, y.dtype) == (np.uint8, np.int64)
    assert (set(np.bincount(y)), set(np.bincount(y_test))) == ({6000}, {1000})
    for name, array in zip(NAMES, (x, y, x_test, y_test), strict=True):
        checksum = hashlib.sha256(idx(array.astype(np.uint8))).hexdigest()
        assert checksum == images.FASHION_CHECKSUMS[name]


def test_it_downloads_to_the_cache_once(published, tmp_path, monkeypatch):
    (x, y), _ = fashion_mnist()
    assert (x[0, 0, 0], y.tolist()) == (7, [9, 0])
    cached = (tmp_path / "cache/jitnet/fashion-mnist").iterdir()
    assert {path.name for path in cached} == {f"{name}.gz" for name in NAMES}
    monkeypatch.setattr(images, "FASHION_SOURCES", ())
    assert fashion_mnist()[1][0].max() == 7


def test_root_comes_before_debian_and_debian_before_a_download(published, tmp_path):
    write_small_files(tmp_path / "debian", shade=1)
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / NAMES[0]).write_bytes(small_files(2)[NAMES[0]])
    assert fashion_mnist()[0][0].max() == 1
    (x, _), (x_test, _) = fashion_mnist(tmp_path / "root")
    assert (x.max(), x_test.max()) == (2, 7)


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-9], lambda _: b"<html>", lambda _: gzip.compress(b"other data")],
)
def test_a_bad_download_leaves_nothing(published, tmp_path, spoil):
    path = published / f"{NAMES[0]}.gz"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(FormatError, match=f"(?s){NAMES[0]}.*checksum"):
        fashion_mnist(tmp_path / "root")
    assert not list((tmp_path / "root").iterdir())


def test_an_endless_download_is_stopped(published, monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 100)
    (published / f"{NAMES[0]}.gz").write_bytes(bytes(200_000))
    with pytest.raises(FormatError, match="larger than expected"):
        fashion_mnist()


def test_a_failed_download_says_where_to_put_the_file(published, tmp_path):
    (published / f"{NAMES[0]}.gz").unlink()
    with pytest.raises(OSError, match=r"(?s)404.*put it in .*root"):
        fashion_mnist(tmp_path / "root")


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        (NAMES[0], np.zeros((2, 8, 8)), "28, 28"),
        (NAMES[1], np.zeros(3), "each of 2 images"),
        (NAMES[3], np.array([0, 10]), "from 0 to 9"),
    ],
)
def test_files_that_do_not_belong_together(tmp_path, name, array, message):
    write_small_files(tmp_path, shade=0)
    (tmp_path / f"{name}.gz").write_bytes(idx(array.astype(np.uint8)))
    with pytest.raises(FormatError, match=f"{name}.*{message}"):
        fashion_mnist(tmp_path)
