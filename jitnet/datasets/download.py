"""Fetch a gzipped file, and put it in place only once it is whole and verified."""

import gzip
import hashlib
import http.client
import urllib.request
import uuid
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from jitnet.datasets.gzipped import GZIP_ERRORS
from jitnet.errors import FormatError

MAX_BYTES = 256 << 20

_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 30


def download(urls: Sequence[str], target: Path, sha256: str) -> None:
    """Save the first of `urls` whose unpacked content has the given checksum.

    If none has, raise a FormatError where wrong data came, and otherwise an OSError.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.part")  # Others may be at it too.
    failures: dict[str, Exception] = {}
    for url in urls:
        try:
            _fetch(url, partial, target.name)
            _verify(partial, sha256)
            partial.replace(target)
            return
        except (OSError, http.client.HTTPException, FormatError) as error:
            failures[url] = error
        finally:
            partial.unlink(missing_ok=True)

    wrong_data = any(isinstance(failure, FormatError) for failure in failures.values())
    causes = "".join(f"\n  {url}: {failure}" for url, failure in failures.items())
    raise (FormatError if wrong_data else OSError)(
        f"Could not download {target.name}:{causes}\n"
        f"Try again, or fetch it another way and put it in {target.parent}."
    )


def _fetch(url: str, path: Path, title: str) -> None:
    with path.open("wb") as file, urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        size = getattr(response, "length", None)
        with tqdm(desc=title, total=size, unit="B", unit_scale=True, disable=None) as progress:
            while chunk := response.read(_CHUNK_BYTES):
                if file.tell() > MAX_BYTES:
                    raise FormatError("it is far larger than expected")
                file.write(chunk)
                progress.update(len(chunk))


def _verify(path: Path, sha256: str) -> None:
    """Check the content and not its packing, which differs among mirrors of the same data."""
    digest = hashlib.sha256()
    try:
        with gzip.open(path) as unpacked:
            while unpacked.tell() <= MAX_BYTES and (chunk := unpacked.read(_CHUNK_BYTES)):
                digest.update(chunk)
    except GZIP_ERRORS as error:
        raise FormatError(
            f"it is damaged or cut short, so has no valid checksum ({error})"
        ) from None
    if digest.hexdigest() != sha256:
        raise FormatError(f"its checksum is {digest.hexdigest()}, expected {sha256}")
