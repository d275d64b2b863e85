"""From a file's bytes to rows of cells: the encoding, the delimiter and the quotes."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from jitnet.datasets.gzipped import GZIP_ERRORS, unpacked
from jitnet.errors import FormatError
from jitnet.support.notation import TRUTH_VALUES, looks_like_quantity, moments, readings

MAX_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 1 << 24
GAPS = frozenset({"", "?", "#n/a", "n/a", "na", "nan", "null"})

_COMMENT_MARKS = ("# ", "##", "```")  # #1 and #ff0000 may be labels.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy file",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
}
_SNIFFED_CHARACTERS = 1 << 14
_CHUNK_BYTES = 1 << 20


class CsvRow(NamedTuple):
    line: int  # from 1, as editors count
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]

    def is_comment(self) -> bool:
        return self.cells[0].startswith(_COMMENT_MARKS)


class CsvText:
    """A file's rows, which can be gone through again until `close`. Blank rows are left out."""

    def __init__(
        self, path: str, encoding: str | None, delimiter: str | None, skipped: Container[int]
    ) -> None:
        self.path, self._skipped = path, skipped
        self._data = self._read()
        self._encoding = encoding or self._find_encoding()
        self._check_text()
        self.delimiter = delimiter or self._find_delimiter()
        self._has_runs_of_tabs = self.delimiter == "\t" and b"\t\t" in self._data

    def error(self, cause: str, line: int | None = None, column: int | None = None) -> FormatError:
        """Make an error that says where. `column` is from 0, and is shown from 1."""
        place = self.path if line is None else f"{self.path}, line {line}"
        if column is not None:
            place += f", column {column + 1}"
            if self._has_runs_of_tabs:
                cause += ". If two tabs in a row only line up the columns, pass delimiter=' '"
        return FormatError(f"{place}: {cause}.")

    def rows(self, first_line: int = 1) -> Iterator[CsvRow]:
        lines = self._without_stray_spaces(self._lines())
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if line >= first_line and any(map(str.strip, cells)):
                    yield CsvRow(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            cause = f"a quote is unclosed or misplaced, or a cell is too long ({error})"
            raise self.error(cause, line) from None

    def close(self) -> None:
        """Free the file's bytes. Errors can still be made."""
        del self._data

    def first_rows(self) -> list[CsvRow]:
        """Return enough rows to judge the layout by, with their cells stripped."""
        rows: list[CsvRow] = []
        for line, cells in self.rows():
            if self.delimiter == " " and cells[0] == "#":
                cells[:2] = [" ".join(cells[:2])]  # The mark of a comment is not a column.
            rows.append(CsvRow(line, [cell.strip() for cell in cells]))
            if len(rows) >= (200 if len(cells) < 100 else 20):
                break
        return rows

    def _lines(self) -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(self._data), self._encoding)
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise self.error(f"the line reaches the limit of {len(line):,} characters", number)
            # Neither a byte-order mark nor DOS's end of file is part of a cell.
            yield "\n" if number in self._skipped else line.strip("\ufeff\x1a")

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
            stream = unpacked(file)
            try:
                while data.write(stream.read(_CHUNK_BYTES)):
                    if data.tell() > MAX_BYTES:
                        raise self.error(f"the file is over the limit of {MAX_BYTES >> 30} GiB")
            except GZIP_ERRORS as error:
                raise self.error(f"the gzip data is damaged or cut short ({error})") from None
        content = data.getvalue()
        for magic, kind in _OTHER_FORMATS.items():
            if content.startswith(magic):
                raise self.error(f"this is {kind}, not CSV; unpack it or save it as CSV")
        return content

    def _find_encoding(self) -> str:
        from charset_normalizer import from_bytes

        # A table is no prose: with more than a byte to judge by, UTF-8 can lose to Windows-1252.
        match = from_bytes(
            self._data, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS
        ).best()
        if match is None:
            raise self.error("this is not text in a known encoding; if it is CSV, pass encoding=")
        return match.encoding

    def _check_text(self) -> None:
        try:
            before, zero, _ = self._data.decode(self._encoding).partition("\0")
        except UnicodeDecodeError as error:
            line = self._data[: error.start].decode(self._encoding, "replace").count("\n") + 1
            raise self.error(f"this is not {self._encoding} text; see encoding=", line) from None
        if zero:
            cause = "a zero byte; the file is damaged, or needs encoding='utf-16-le' or the like"
            raise self.error(cause, before.count("\n") + 1)

    def _find_delimiter(self) -> str:
        lines, size = [], 0
        for line in self._lines():
            if line.strip() and not line.startswith(_COMMENT_MARKS):
                lines.append(line.strip(" \n")[:_SNIFFED_CHARACTERS])
                size += len(lines[-1])
            if size > _SNIFFED_CHARACTERS and len(lines) > 10:
                break
        cuts = {delimiter: _cut(lines, delimiter) for delimiter in "\t;|, "}
        whole = [d for d, rows in cuts.items() if len(set(map(len, rows))) == 1 < len(rows[0])]
        if whole and " " not in whole:
            del cuts[" "]
        best = max(cuts, key=lambda each: _fit(cuts[each], each))  # the first of ties
        if not _fit(cuts[best], best):
            return ","
        is_one_column = best not in lines[0] and all(readings(line)[0] for line in lines[1:])
        return "\t" if is_one_column else best  # such as 1,5 or 3 kg under a heading


def _cut(lines: list[str], delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return []


def _fit(rows: list[list[str]], delimiter: str) -> float:
    """Score a delimiter by how many lines it cuts alike, and how many of the cells are values."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0
    width, count = widths.most_common(1)[0]
    alike = [row for row in rows if len(row) == width][-20:]
    kinds = [kind_of(cell.strip()) for row in alike for cell in row[:50]]
    score = count * (1 + (len(kinds) - kinds.count("word")) / len(alike))
    if delimiter == " ":  # Spaces also turn up inside cells, so only numbers speak for them.
        return score * max(kinds.count("number") / len(kinds), 0.1 * (count == len(rows)))
    return score


# What one cell holds: a gap, a number, a quantity, a truth value, a date or a word


def folded(name: str) -> str:
    """Reduce a name to what a reader sees in it, whatever its case, spacing and composition."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_gap(cell: str, gaps: frozenset[str]) -> bool:
    return cell.lower().removesuffix(".0") in gaps  # pandas writes -999 as -999.0 among floats.


def counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def kind_of(cell: str) -> str:
    if cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdigit():
        return "number"  # the usual case, quickly
    values, unit = readings(cell)
    if values or looks_like_quantity(cell):
        return "number" if values and not unit else "quantity"
    if cell.lower() in TRUTH_VALUES:
        return "truth"
    return "date" if moments(cell) else "word"
