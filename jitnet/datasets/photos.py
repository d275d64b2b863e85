"""A folder of image files, with a subfolder for each class, as arrays."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from jitnet.errors import FormatError
from jitnet.formats.reading import Path, as_path
from jitnet.support import arguments, terminal
from jitnet.support.extras import require

# HEIC needs a plugin for Pillow. It is listed so that a phone's photos are not silently left out.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
QUIET_SECONDS = 1  # before progress is shown


def image_folder(
    path: Path, size: int | tuple[int, int]
) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    """Return `x, y`: the images in the subfolders of `path`, and for each its subfolder's name.

    `size` is one side or (height, width), and x is uint8 `(n, height, width, 3)`, in the order of
    the files' paths. Each image is turned upright, made RGB and stretched to that size. Hidden
    files, and those without an image's suffix, are passed over. It needs the extra `images`.

    >>> import os, PIL.Image
    >>> os.makedirs("photos/sky")
    >>> PIL.Image.new("RGB", (640, 480), "blue").save("photos/sky/1.jpg")
    >>> x, y = jn.datasets.image_folder("photos", 224)
    >>> x.shape, y.tolist()
    ((1, 224, 224, 3), ['sky'])
    """
    root, (height, width) = os.path.expanduser(as_path(path)), arguments.pair(size, "size")
    known = require("PIL.Image", "images").registered_extensions()
    formats = sorted({known[suffix] for suffix in SUFFIXES if suffix in known})
    if not (names := sorted(_images_in(root))):
        raise FormatError(
            f"{root}: none of its subfolders has an image. Give each class a subfolder, as in "
            f"{os.path.join(root, 'cat', '1.jpg')}."
        )
    x = np.empty((len(names), height, width, 3), np.uint8)

    def read(row: int) -> None:
        file = os.path.join(root, *names[row])
        try:
            x[row] = _pixels(file, formats, height, width)
        except Exception as error:  # Pillow's decoders raise many kinds
            raise FormatError(f"{file}: it cannot be read as an image: {error}") from error

    shown = {"unit": "image", "delay": QUIET_SECONDS, "disable": not terminal.is_watched()}
    with ThreadPoolExecutor(os.cpu_count()) as pool, terminal.bar(len(x), **shown) as bar:
        for _ in pool.map(read, range(len(x))):
            bar.update()
    return x, np.array([label for label, *_ in names])


def _images_in(root: str) -> Iterator[list[str]]:
    """Yield the parts of each one's path."""

    def fail(error: OSError) -> NoReturn:
        raise error

    for label in os.listdir(root):
        if not label.startswith(".") and os.path.isdir(top := os.path.join(root, label)):
            for folder, inner, names in os.walk(top, onerror=fail):
                inner[:] = [name for name in inner if not name.startswith(".")]
                for name in names:
                    if not name.startswith(".") and name.lower().endswith(SUFFIXES):
                        yield [*os.path.relpath(folder, root).split(os.sep), name]


def _pixels(file: str, formats: list[str], height: int, width: int) -> Any:
    pillow = require("PIL.Image", "images")
    with pillow.open(file, formats=formats) as stored:
        stored.draft(None, (2 * max(height, width),) * 2)  # a JPEG decodes faster at a smaller size
        image = require("PIL.ImageOps", "images").exif_transpose(stored)
    if image.mode == "F":
        raise ValueError("its values are floats, which have no fixed range.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them
        image = pillow.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    return image.convert("RGB").resize((width, height))
