import gzip
import random
import struct
import tracemalloc

import numpy as np
import pytest

from jitnet.datasets import read_idx
from jitnet.errors import FormatError


def header(code, *shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


GOOD = header(0x08, 2, 3) + bytes(range(6))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "data.idx").write_bytes(content)
        return read_idx(tmp_path / "data.idx")

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("code", "letter"), [(8, "B"), (9, "b"), (11, "h"), (12, "i"), (13, "f"), (14, "d")]
)
def test_every_type(read, code, letter, pack):
    array = read(pack(header(code, 2, 3) + struct.pack(f">6{letter}", *range(6))))
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert array.dtype == np.dtype(letter) and array.flags.writeable


def test_no_rows(read):
    assert read(header(8, 0, 28, 28)).shape == (0, 28, 28)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>", "not an IDX file"),
        (GOOD[:9], "inside the header"),
        (GOOD[:-1], "needs 6 bytes, found 5"),
        (GOOD + b"\0", "more data"),
        (header(8), "0 axes"),
        (header(8, 2**31, 2**31), "limit"),
        (header(8, 0, 2**31, 2**31, 2**31), "limit"),
        (gzip.compress(GOOD, mtime=0)[:-4], "gzip"),
        (gzip.compress(GOOD, mtime=0)[:-8] + bytes(8), "gzip"),
    ],
)
def test_bad_files(read, content, message):
    with pytest.raises(FormatError, match=rf"data\.idx: .*{message}"):
        read(content)


def test_a_false_size_allocates_little(read):
    tracemalloc.start()
    with pytest.raises(FormatError, match="cut short"):
        read(header(8, 2**31))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize("packed", [False, True])
def test_mutated_files_are_read_or_refused(read, packed):
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        data = bytearray(gzip.compress(GOOD, mtime=0) if packed else GOOD)
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 2, 100])] = rng.randbytes(rng.choice([0, 1, 1, 2]))
        try:
            array = read(data)
        except FormatError:
            refused += 1
        else:
            assert array.tobytes() == (GOOD if packed else data)[4 + 4 * array.ndim :]
    assert 0 < refused < 500
