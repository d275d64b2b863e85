import csv
import gzip
import random
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jitnet.datasets import read_csv
from jitnet.datasets.tabular import layout, text
from jitnet.errors import FormatError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEADER = "length,width,Species\n"
BODY = "5.1,-3.5,setosa\n4.9,3,café\n0.75,1e3,setosa\n"
CLEAN = HEADER + BODY
X = np.array([[5.1, -3.5], [4.9, 3], [0.75, 1000]], np.float32)
Y = ["setosa", "café", "setosa"]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_csv(path, **options)

    return read


def each_line(content, form):
    return "".join(form.format(line) + "\n" for line in content.splitlines())


def quoted(content, between=","):
    return each_line(content.replace(",", f'"{between}"'), '"{}"')


FORMS = {
    "clean": lambda s: s,
    "no final newline": str.rstrip,
    "gzip": lambda s: gzip.compress(s.encode(), mtime=0),
    "crlf": lambda s: s.replace("\n", "\r\n"),
    "cr": lambda s: s.replace("\n", "\r"),
    "doubled cr": lambda s: s.replace("\n", "\r\r\n"),
    "dos end of file": lambda s: s + "\x1a",
    "blank rows": lambda s: "\n" + s.replace("\n", "\n  \n,,\n"),
    "titles": lambda s: "Flower survey\nMarch\n" + s,
    "title with a comma, then a gap": lambda s: "Survey, spring\n\n" + s,
    "padded title": lambda s: "Flower survey,,\n,,\n" + s,
    "comments": lambda s: "# made by hand, in 2020, 3\n" + s,
    "semicolons": lambda s: s.replace(",", ";"),
    "excel's sep line": lambda s: "sep=;\n" + s.replace(",", ";"),
    "tabs": lambda s: s.replace(",", "\t"),
    "pipes": lambda s: s.replace(",", "|"),
    "spaces": lambda s: each_line(s.replace(",", "   "), " {} "),
    "decimal commas": lambda s: s.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": lambda s: s.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda s: quoted(s).replace(".", ","),
    "quotes": quoted,
    "quotes and spaces": lambda s: each_line(quoted(s, " , "), " {} "),
    "stray spaces": lambda s: s.replace(",", " ,\N{NO-BREAK SPACE}").replace("\n", " \n"),
    "margins": lambda s: each_line(s, ",{},,"),
    "minus sign": lambda s: s.replace("-", "\N{MINUS SIGN}"),
    "code fence": lambda s: f"```csv\n{s}```\n",
    "full-width digits": lambda s: s.replace("5", "\N{FULLWIDTH DIGIT FIVE}"),
    "accountants' minus": lambda s: s.replace("-3.5", "(3.5)"),
    "big-endian utf-16": lambda s: ("\ufeff" + s).encode("utf-16-be"),
    "decomposed accents": lambda s: s.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
} | {
    encoding: lambda s, encoding=encoding: s.encode(encoding)
    for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("content", "label"), [(CLEAN, "species"), (CLEAN, 2), (BODY, -1)])
def test_every_form_gives_the_clean_result(read, form, content, label):
    x, y = read(FORMS[form](content), label=label)
    assert x.dtype == np.float32
    assert_array_equal(x, X)
    assert y.tolist() == Y


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_writes_comes_back(tmp_path, delimiter, quoting):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(-8, 8, (3000, 3))).astype("f4")
    labels = rng.choice(["a, b", "c;d", 'say "e"', "two\nlines"], 3000).tolist()
    with open(tmp_path / "t.csv", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerow(["kind", "p", "q", "r"])
        writer.writerows([label, *row] for label, row in zip(labels, values.tolist(), strict=True))
    x, y = read_csv(tmp_path / "t.csv", label="kind")
    assert_array_equal(x, values)
    assert y.tolist() == labels


@pytest.mark.parametrize(
    ("content", "options", "x", "y"),
    [
        ("0,1.0,2.0\n1,3,4", {"label": 0}, [[1, 2], [3, 4]], [0, 1]),
        ("1,2", {}, [[1]], [2]),
        ("1,2.0\n3,16777217", {}, [[1], [3]], [2, 16777217]),
        ("1,2.5\n3,4", {}, [[1], [3]], [2.5, 4.0]),
        ("a,b,c\n1,2,3", {"label": ["C", 0]}, [[2]], [[3, 1]]),
        ("a,b\n1,2", {"label": ["b"]}, [[1]], [[2]]),
        ("a,A\n1,2", {"label": "A"}, [[1]], [2]),
        ("id,a,b\nx,1,2\ny,3,4", {"drop": "ID"}, [[1], [3]], [2, 4]),
        (",a,b\n0,5,6\n1,7,8", {}, [[5], [7]], [6, 8]),
        (",a,b\n9,5,6\n4,7,8", {"drop": 0}, [[5], [7]], [6, 8]),
        ("#f00,1\n#0f0,2", {"label": 0}, [[1], [2]], ["#f00", "#0f0"]),
        ("# a b\n1 2", {"label": "a"}, [[2]], [1]),
        ("400,410,kind\n1,2,a", {"label": "kind"}, [[1, 2]], ["a"]),
        ("400,410\n1,2", {"header": True}, [[1]], [2]),
        (",0,1\n0,5,6\n1,7,8", {"header": True}, [[5], [7]], [6, 8]),
        ("1,2,label\n3,4,b", {"header": False}, [[1, 2], [3, 4]], ["label", "b"]),
        ("a,spam\n1,spam\n2,ham", {"label": "spam"}, [[1], [2]], ["spam", "ham"]),
        ("Run,7\n\na,b,c\n1,2,3\n4,5,6", {}, [[1, 2], [4, 5]], [3, 6]),
        ("Year,2020\n1,2", {"skip_lines": 1}, [[1]], [2]),
        ("1,007\n2,NA", {"text_labels": True}, [[1], [2]], ["007", "NA"]),
        ("1,5;0\n1.234,5;1\n2 000;0", {}, [[1.5], [1234.5], [2000]], [0, 1, 0]),
        ("1,250;0\n2,500;1", {}, [[1.25], [2.5]], [0, 1]),
        ("1.250;0\n0.5;1", {}, [[1.25], [0.5]], [0, 1]),
        ("1.250;0", {"decimal": ","}, [[1250]], [0]),
        ('"1,234.5",0', {}, [[1234.5]], [0]),
        ("a,b,c\nTRUE,False,1\nFALSE,True,0", {}, [[1, 0], [0, 1]], [1, 0]),
        ("a,b,c\nTrue,False,x\nFalse,True,y", {}, [[1, 0], [0, 1]], ["x", "y"]),
        ("1,TRUE\n2,FALSE", {}, [[1], [2]], ["TRUE", "FALSE"]),
        ("true,guess\n1,2", {}, [[1]], [2]),
        ('"a" "b"\n"1" 5.5 "x y"\n"2" 7 "z"', {"label": "b"}, [[5.5], [7]], ["x y", "z"]),
        ('"a" "b"\n"Mazda RX4" 21 6\n"Valiant" 18 4', {"drop": 0}, [[21], [18]], [6, 4]),
        ("a\tb\n1\t\t2\n3\t4", {"delimiter": " "}, [[1], [3]], [2, 4]),
        ("1,9007199254740993\n2,9007199254740992", {}, [[1], [2]], [2**53 + 1, 2**53]),
        ("1,1e20", {}, [[1]], [float(np.float32(1e20))]),
        ("1,2,3,a\n4,5,6,b", {}, [[1, 2, 3], [4, 5, 6]], ["a", "b"]),
        ("1,$0-$9\n2,$$", {}, [[1], [2]], ["$0-$9", "$$"]),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}, X.tolist(), Y),
        (CLEAN + CLEAN, {}, X.tolist() * 2, Y * 2),
        ("a,b\n1,2\n# checked\n3,4", {}, [[1], [3]], [2, 4]),
        ("1,a\n2,A", {}, [[1], [2]], ["a", "A"]),
        (f"1,{2**63 + 1}", {"text_labels": True}, [[1]], [str(2**63 + 1)]),
        ("1,$5", {"text_labels": True}, [[1]], ["$5"]),
        ('a,b\n"1,200",0\n0.5,1', {}, [[1200], [0.5]], [0, 1]),
        ("1:2", {"delimiter": ":"}, [[1]], [2]),
        ("1,кот".encode("cp1251"), {"encoding": "cp1251"}, [[1]], ["кот"]),
    ],
)
def test_columns_and_options(read, content, options, x, y):
    got_x, got_y = read(content, **options)
    assert (got_x.tolist(), got_y.tolist()) == (x, y)
    assert got_y.dtype.kind == np.array(y).dtype.kind


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["Logroño", "€", "°", "£x", "½", "“x”", "Müller", "São Paulo"])
def test_one_odd_letter_is_enough_to_tell_the_encoding(read, word, encoding):
    for rows in (0, 1, 400):
        _, y = read(("1.5,plain\n" * rows + f"2.5,{word}\n").encode(encoding))
        assert y[-1] == word


def test_dropping_by_name_reads_each_heading_a_few_times(read, monkeypatch):
    names, looks, folded = [f"c{i}" for i in range(400)], [], layout.folded
    monkeypatch.setattr(layout, "folded", lambda name: looks.append(1) or folded(name))
    x, _ = read(",".join(names) + "\n" + ",".join(map(str, range(400))), drop=names[::2])
    assert x.tolist() == [list(range(1, 399, 2))]
    assert len(looks) < 5 * len(names)


def test_no_label(read):
    x, y = read("height\n1.5\n2", label=None)
    assert (x.tolist(), y) == ([[1.5], [2]], None)


def test_the_decimal_mark_may_first_show_far_down(read):
    x, _ = read("1,250\t0\n" * 5000 + "0,5\t1")
    assert (x[0, 0], x[-1, 0]) == (1.25, 0.5)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("0,1.0,2.0\n1,,3.0\n", {"label": 0}, "line 2, column 2: the cell is empty"),
        ("1,,3.0\n0,1.0,2.0\n", {"label": 0}, "line 1, column 2: the cell is empty"),
        ("0,1,\n1,2,3", {}, "line 1, column 3: the cell is empty"),
        ("0,x,1\n1,2,3", {}, "line 1, column 2: 'x' is not a number"),
        (",,a\n1,2,b", {}, "line 1, column 1: the cell is empty"),
        ("a,,\nb,1,2\na,3,4", {"label": 0}, "line 1, column 2: the cell is empty"),
        ("NA,NA,a\n1,2,b", {}, "line 1: this may be a header or data"),
        (HEADER + "x,y,z\n" + BODY, {}, "line 2, column 1: under 'length', 'x'"),
        (CLEAN, {"header": False}, "line 1, column 1: 'length'"),
        ('a,b\n\n1,"x\ny"\nnan,z', {}, "line 5, column 1: under 'a', 'nan' is not a number"),
        ("1,2\ninf,2", {}, "line 2, column 1: 'inf' is not"),
        ("1,2\n1_0,2", {}, "line 2, column 1: '1_0' is not"),
        ("1,2\n1e39,2", {}, "line 2, column 1: '1e39' is too large"),
        ("a,1,2\nb,3,4", {}, "line 1, column 1: .*drop="),
        ("1,2,3\n4,5", {}, "line 2, column 3: the row ends after 2"),
        ("4,5\n1,2,3\n1,2,3", {}, "line 1, column 3: the row ends after 2"),
        ("1,2\n3,4\n3,4,5", {}, "line 3, column 3: '5' is outside"),
        ("a,b,c\n1,2\n3,4", {}, "line 2, column 3"),
        ("a,b\n1,5,2,5", {}, "line 2, column 3: the header, on line 1, has only 2"),
        ("1,2\na,b,c\n1,2,3\n4,5,6", {}, "line 1: numbers above the header"),
        ("1,2\n3,4\n5,NA", {}, "line 3, column 2: 'NA' is not a number"),
        ("1,2\n3,4\n5,b", {}, "line 3, column 2: .*text_labels"),
        ("1,a\n3,b\n5,NA", {}, "line 3, column 2: .*text_labels"),
        ("1,a\n3,b\n4,Total", {}, "line 3, column 2: .*text_labels"),
        ("1,a\n3,", {}, "line 2, column 2: the cell is empty"),
        ("1," + "a" * 300, {}, "line 1, column 2: .* is over 256"),
        ("1,234\t0\n2,345\t1", {}, "line 1, column 1: .*decimal="),
        ("1.234;0\n2.345;1", {}, "line 1, column 1: .*decimal="),
        ("1,5;0\n2.5;1", {}, "line 2, column 1: .*decimal mark"),
        ("0,1,2\n" + "0.5,1.5,1\n" * 3, {}, "line 1: .*header=True"),
        ("0,1,2\n" + "True,False,1\n" * 3, {}, "line 1: .*header=True"),
        ("400,410,label\n1,2,a", {}, "line 1: .*header=True"),
        ("400,410,wine\n" + "1,2,red\n" * 10, {}, "line 1: .*header=True"),
        (",a,b\n9.5,5,6\n4,7,8", {}, "line 1, column 1: .*drop=0"),
        (",a,b\n9,5,6\n9,7,8", {}, "line 1, column 1: .*drop=0"),
        (f"1,{2**63 + 1}", {}, "line 1, column 2: .*beyond int64.*text_labels"),
        ("1,tea\n2,Tea.", {}, "line 2, column 2: 'Tea.' may be 'tea'.*text_labels"),
        ("1,200;0\n980;1", {}, "line 1, column 1: .*decimal="),
        ("0,5;1.200;0\n1,5;2.400;1", {}, "line 1, column 2: .*decimal="),
        (",a,b\n0,5,6\n1,7,8", {"label": 0}, "row numbers"),
        (CLEAN, {"label": "kind"}, "no column is named 'kind'; there are 'length', 'width'"),
        (BODY, {"label": "setosa"}, "no header"),
        ("a,b,B\n1,2,3", {"label": "b "}, "line 1, column 3: a second column"),
        (BODY, {"label": 3}, "no column of index 3"),
        (CLEAN, {"label": 2, "drop": "species"}, "twice"),
        ("1\n2", {}, "no column is left"),
        ('1,a\n2,"b\n3,c', {}, "line 2: a quote is unclosed"),
        ("", {}, "empty"),
        (HEADER, {}, "header or data"),
        (gzip.compress(b"1,2", mtime=0)[:-1], {}, "gzip data is damaged"),
        ("a\tb\n1\t\t2\n3\t4\n5\t6", {}, "line 2, column 3: .*delimiter=' '"),
        ("a,b\n7,5,6\n3,7,8", {}, "line 2, column 3: .*has only 2"),
        (b"PK\x03\x04", {}, "Excel"),
        (b"1,2\n3,4\0", {}, "line 2: a zero byte"),
        ("1,é\n".encode() + b"2,\xe9\n", {"encoding": "utf-8"}, "line 2: this is not utf-8"),
        (b"1,\x81\n", {}, "pass encoding="),
        (CLEAN.encode("utf-16")[:-1], {}, "damaged"),
        (CLEAN.encode("utf-16-le"), {}, "encoding='utf-16-le'"),
    ],
)
def test_errors_say_where_and_why(read, content, options, message):
    with pytest.raises(FormatError, match=rf"table\.csv.*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"label": 1.0},
        {"label": True},
        {"header": 0},
        {"delimiter": ", "},
        {"decimal": ";"},
        {"skip_lines": -1},
        {"keep_lines": ["2"]},
        {"gaps": [-999]},
        {"text_labels": True, "label": [0, 1]},
    ],
)
def test_bad_options_are_named(read, options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))}"):
        read(CLEAN, **options)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINE_CHARACTERS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(text, limit, 10)
    with pytest.raises(FormatError, match="limit"):
        read(CLEAN)


def test_the_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    with pytest.raises(FormatError, match="limit"):
        read(gzip.compress(b"1,2\n" * 1000))


@pytest.mark.slow
def test_a_row_costs_its_bytes_and_no_python_objects(read):
    def peak(rows):
        content = b"0.125,2.5,-3.75,cat\n" * rows
        tracemalloc.start()
        read(content)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert (peak(60_000) - peak(20_000)) / 40_000 < 100


def test_mutated_files_are_read_or_refused(read):
    rng = random.Random(0)
    seeds = [form(content) for form in FORMS.values() for content in (CLEAN, BODY)]
    outcomes = set()
    for _ in range(1500):
        seed = rng.choice(seeds)
        data = bytearray(seed if isinstance(seed, bytes) else seed.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            insert = rng.choices(b',;\t"\n\r .-e#09\0\xff\x81', k=rng.randint(0, 2))
            data[at : at + rng.choice([0, 1, 1, 5, 100])] = insert
        label, header = rng.choice([-1, "species", 0]), rng.choice([None, None, True, False])
        try:
            x, y = read(bytes(data), label=label, header=header)
        except FormatError as error:
            assert "table.csv" in str(error)
            outcomes.add("refused")
        else:
            assert len(x) == len(y) > 0 and np.isfinite(x).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
