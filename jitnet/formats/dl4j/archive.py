"""The zip around a DL4J model's configuration and weights."""

import io
import posixpath
import zipfile
import zlib
from typing import BinaryIO

from jitnet.formats import limits
from jitnet.formats.dl4j import nd4j, normalizer
from jitnet.formats.dl4j.network import converted
from jitnet.formats.reading import Shapes, as_weights, parse_json
from jitnet.formats.sniffing import PYTORCH
from jitnet.net import Net
from jitnet.support import blaming

ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError
ENCRYPTED = 0x1
NO_SCALING = normalizer.Normalizer([], [])


def read(file: BinaryIO, input_shape: Shapes, notes: list[str]) -> Net:
    try:
        # In memory, a false size or offset is harmless. The bytes are freed before a net is built.
        with io.BytesIO(file.read()) as content, zipfile.ZipFile(content) as archive:
            names = set(map(posixpath.basename, archive.namelist()))
            if "data.pkl" in names:
                raise ValueError(f"it is {PYTORCH}.")
            settings = _entry(archive, "configuration.json")
            coefficients = _entry(archive, "coefficients.bin")
            if "preprocessor.bin" in names:
                raise ValueError(
                    "it holds a Java object, preprocessor.bin, without which the net would "
                    f"predict wrongly. {normalizer.ADVICE}"
                )
            scalings = _normalizer(archive) if "normalizer.bin" in names else NO_SCALING
            limits.require_at_most(
                settings.file_size, limits.MOST_DESCRIPTION_BYTES, "bytes of configuration"
            )
            with blaming(settings.filename), archive.open(settings) as stream:
                # With a size, zipfile unpacks no more than that, whatever the stream holds.
                configuration = parse_json(stream.read(settings.file_size), settings.file_size)
            with blaming(coefficients.filename), archive.open(coefficients) as stream:
                weights = as_weights(nd4j.read_array(stream, coefficients.file_size))
    except ZIP_ERRORS as error:
        raise ValueError(
            f"it is a truncated or damaged zip: {str(error) or 'it ends early'}."
        ) from None
    return converted(configuration, weights.ravel(), scalings, input_shape, notes)


def _entry(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Find an entry in any folder, since a model that was zipped again gains one."""
    found = [entry for entry in archive.infolist() if posixpath.basename(entry.filename) == name]
    if len(found) != 1:
        raise ValueError(f"it is a zip with {len(found) or 'no'} {name}; a DL4J model has one.")
    entry = found[0]
    if entry.flag_bits & ENCRYPTED:
        raise ValueError(f"its {name} is encrypted.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"its {name} is packed by another method than deflate.")
    limits.require_at_most(entry.file_size, limits.MOST_UNPACKED_BYTES, f"bytes of {name}")
    return entry


def _normalizer(archive: zipfile.ZipFile) -> normalizer.Normalizer:
    entry = _entry(archive, "normalizer.bin")
    limits.require_at_most(entry.file_size, limits.MOST_DESCRIPTION_BYTES, "bytes of normaliser")
    with blaming(entry.filename), archive.open(entry) as stream:
        return normalizer.read(stream, entry.file_size)
