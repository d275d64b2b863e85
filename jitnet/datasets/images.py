"""The two image data sets of the demos: UCI's digits and Fashion-MNIST."""

import os
import sys
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.idx import read_idx
from jitnet.errors import FormatError

Labelled = tuple[NDArray[np.uint8], NDArray[np.int64]]

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FASHION_SOURCES = (
    "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
)
# SHA-256 of each file once unpacked.
FASHION_CHECKSUMS = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}

_CLASSES = 10


def digits() -> tuple[Labelled, Labelled]:
    """Return `(x, y), (x_test, y_test)`: 1,438 and 359 handwritten digits, from the package.

    Images are uint8 `(n, 8, 8)` with values from 0 to 16, and labels are int64. Every fifth image
    of each digit is in the test set.

    The data is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C.
    Kaynak (1998), UCI Machine Learning Repository, under CC BY 4.0, here repacked as IDX.

    >>> (x, y), (x_test, y_test) = jn.datasets.digits()
    >>> x.shape, y_test.shape
    ((1438, 8, 8), (359,))
    """
    folder = resources.files("jitnet.datasets")
    files = [resources.as_file(folder / f"digits-{part}.idx.gz") for part in ("images", "labels")]
    with files[0] as images, files[1] as labels:  # A zipped package has no paths of its own.
        x, y = _read_pair(images, labels, side=8)
    held_out = np.zeros(len(y), bool)
    for digit in range(_CLASSES):
        held_out[np.flatnonzero(y == digit)[2::5]] = True  # The middle of five rounds to nearest.
    return (x[~held_out], y[~held_out]), (x[held_out], y[held_out])


def fashion_mnist(root: str | os.PathLike[str] | None = None) -> tuple[Labelled, Labelled]:
    """Return `(x, y), (x_test, y_test)`: 60,000 and 10,000 pictures of clothes in 10 classes.

    Images are uint8 `(n, 28, 28)`, and labels are int64. The four IDX files are looked for in
    `root`, or without it in Debian's `dataset-fashion-mnist` and then the user's cache. Missing
    ones (31 MB in all) are downloaded to `root` or the cache, and verified.

    The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando (2017), MIT licence.

    >>> (x, y), (x_test, y_test) = jn.datasets.fashion_mnist()  # doctest: +SKIP
    """
    train_images, train_labels, test_images, test_labels = (
        _fashion_file(name, root) for name in FASHION_CHECKSUMS
    )
    train = _read_pair(train_images, train_labels, side=28)
    return train, _read_pair(test_images, test_labels, side=28)


def _fashion_file(name: str, root: str | os.PathLike[str] | None) -> Path:
    if root is None and (installed := _find(name, DEBIAN_FOLDER)):
        return installed
    folder = _user_cache() / "fashion-mnist" if root is None else Path(root).expanduser()
    if found := _find(name, folder):
        return found

    from jitnet.datasets.download import download  # urllib is slow to import.

    target = folder / f"{name}.gz"
    download([source + target.name for source in FASHION_SOURCES], target, FASHION_CHECKSUMS[name])
    return target


def _find(name: str, folder: Path) -> Path | None:
    return next((path for path in (folder / f"{name}.gz", folder / name) if path.is_file()), None)


def _user_cache() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen) / "jitnet"
    usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
    return Path.home() / usual / "jitnet"


def _read_pair(images_path: Path, labels_path: Path, side: int) -> Labelled:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.dtype != np.uint8 or images.shape[1:] != (side, side):
        raise FormatError(
            f"{images_path}: expected uint8 images of shape (n, {side}, {side}), "
            f"got {images.dtype} {images.shape}."
        )
    if labels.shape != (len(images),):
        raise FormatError(
            f"{labels_path}: expected a label for each of {len(images):,} images, "
            f"got shape {labels.shape}."
        )
    if not np.isin(labels, range(_CLASSES)).all():
        raise FormatError(f"{labels_path}: expected labels from 0 to {_CLASSES - 1}.")
    return images, labels.astype(np.int64)
