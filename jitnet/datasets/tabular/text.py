"""From a file's bytes to rows of cells: the encoding, the delimiter and the quotes."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from jitnet.datasets.gzipped import GZIP_ERRORS, unpacked
from jitnet.datasets.tabular.numerals import is_number
from jitnet.errors import FormatError

MAX_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 1 << 24

# UTF-32 is first because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy file",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
}
# A tie goes to the earlier. Spaces count for less, since they also turn up inside cells.
_DELIMITER_WEIGHTS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 1.0, " ": 0.5}
_SNIFFED_CHARACTERS = 1 << 15
_CHUNK_BYTES = 1 << 20


class Row(NamedTuple):
    line: int  # from 1, as editors count
    cells: list[str]


class CsvText:
    """A file's rows, which can be gone through any number of times. Blank rows are left out.

    A `mixed` table may have text and gaps in any column, and no numbers at all.
    """

    def __init__(
        self,
        path: str,
        *,
        encoding: str | None,
        delimiter: str | None,
        skip_lines: int,
        mixed: bool = False,
    ) -> None:
        self.path, self.mixed = path, mixed
        self.doubts: list[str] = []
        self._skip_lines = skip_lines
        self._utf8 = self._to_utf8(self._read(), encoding)
        self.delimiter = delimiter or self._find_delimiter()

    def error(self, cause: str, line: int | None = None, column: int | None = None) -> FormatError:
        """Make an error that says where. `column` is from 0, and is shown from 1."""
        if column is not None and self.delimiter == "\t" and self.contains("\t\t"):
            cause += ". If two tabs in a row only line up the columns, pass delimiter=' '"
        place = self.path
        if line is not None:
            place += f", line {line}"
        if column is not None:
            place += f", column {column + 1}"
        return FormatError(f"{place}: {cause}.")

    def doubt(self, cause: str) -> None:
        """Note something to warn of, should the file be read to its end."""
        self.doubts.append(f"{self.path}: {cause}.")

    def contains(self, text: str) -> bool:
        return text.encode() in self._utf8

    def rows(self, first_line: int = 1) -> Iterator[Row]:
        skipped = max(first_line - 1, self._skip_lines)
        lines = self._without_stray_spaces(self._lines(skipped))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Row(line, cells)
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            cause = f"a quote is unclosed or misplaced, or a cell is too long ({error})"
            raise self.error(cause, line) from None

    def _lines(self, skipped: int) -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(self._utf8), "utf-8-sig")
        lines = iter(lambda: stream.readline(MAX_LINE_CHARACTERS), "")
        for number, line in enumerate(lines, 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise self.error(f"the line reaches the limit of {len(line):,} characters", number)
            if number > skipped:
                yield line

    def _without_stray_spaces(self, lines: Iterator[str]) -> Iterator[str]:
        """Remove the spaces that the csv module objects to: those after a closing quote."""
        if self.delimiter == " ":
            return (line.replace("\t", " ").strip() + "\n" for line in lines)
        delimiter = re.escape(self.delimiter)
        stray = re.compile(rf'"(?:(?!{delimiter})[^\S\n])+(?={delimiter}|$)')
        return (stray.sub('"', line) if '"' in line else line for line in lines)

    def _read(self) -> bytes:
        data = io.BytesIO()
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe, which is counted as it comes
            stream = unpacked(file)
            try:
                while max(size, data.tell()) <= MAX_BYTES:
                    if not data.write(stream.read(_CHUNK_BYTES)):
                        return data.getvalue()
            except GZIP_ERRORS as error:
                raise self.error(f"the gzip data is damaged or cut short ({error})") from None
        raise self.error(f"the file is over the limit of {MAX_BYTES >> 30} GiB")

    def _to_utf8(self, data: bytes, encoding: str | None) -> bytes:
        for magic, kind in _OTHER_FORMATS.items():
            if data.startswith(magic):
                raise self.error(f"this is {kind}, not CSV; unpack it or save it as CSV")
        if encoding or not data.isascii() or b"\0" in data:
            encoding = encoding or _find_encoding(data)
            try:
                data = data.decode(encoding).encode()
            except UnicodeDecodeError as error:
                line = data[: error.start].decode(encoding, "replace").count("\n") + 1
                cause = f"this is not {encoding} text; if the file is CSV, pass its encoding="
                raise self.error(cause, line) from None
        if b"\0" in data:
            line = data.count(b"\n", 0, data.index(b"\0")) + 1
            raise self.error("a zero byte; the file is damaged or is not text", line)
        return data.removesuffix(b"\x1a")  # DOS's end of file

    def _find_delimiter(self) -> str:
        """Choose the delimiter that cuts the first lines most cleanly into numbers."""
        lines, size = [], 0
        for line in filter(str.strip, self._lines(self._skip_lines)):
            lines.append(line[:_SNIFFED_CHARACTERS])
            size += len(lines[-1])
            if size > _SNIFFED_CHARACTERS and len(lines) > 10:
                break
        fit = {
            delimiter: weight * _fit(lines, delimiter, self.mixed)
            for delimiter, weight in _DELIMITER_WEIGHTS.items()
        }
        if not any(fit.values()):
            return max(",;\t", key="".join(lines).count)  # one column, or no numbers
        return max(fit, key=fit.__getitem__)


def _fit(lines: list[str], delimiter: str, mixed: bool) -> float:
    """Sum, over the lines that the delimiter cuts, the share of filled cells that are numbers.

    In a mixed table, text is no sign of a bad cut, so each line counts once, as does each number.
    """
    total = 0.0
    for line in lines:
        cells = next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True))
        if len(cells) > 1 and (filled := list(islice(filter(str.strip, cells), 100))):
            numbers = sum(map(is_number, filled))
            total += 1 + numbers if mixed else numbers / len(filled)
    return total


def _find_encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding

    # A table is mostly ASCII, so in UTF-16 most of its odd bytes, or of its even ones, are zero.
    start = data[:4096]
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if start[offset::2].count(0) > len(start) / 4:
            return encoding

    try:
        data.decode()
    except UnicodeDecodeError as error:
        if data[: error.start].isascii():  # Otherwise it began as UTF-8, and is damaged.
            return "windows-1252"
    return "utf-8"
