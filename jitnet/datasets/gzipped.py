"""Reading a file that may be gzipped."""

import gzip
import zlib
from io import BufferedIOBase, BufferedReader

GZIP_ERRORS = gzip.BadGzipFile, EOFError, zlib.error  # from data that is damaged or cut short


def unpacked(file: BufferedReader) -> BufferedIOBase:
    """Return a stream of what a gzipped file holds, or any other file as it is."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
