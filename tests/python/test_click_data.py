"""The examples' reader of MovieLens, Criteo's layout and labelled tables."""

import bz2
import gzip
import re

import numpy as np
import pytest

import click_data
from clicks import DataError, generate

TABLE = """\
user,city,label
7,Zürich,1
8,New York,0
7,New York,0
8,Zürich,1
9,,0
10,,1
"""
# Fields come in alphabetical order, and users 9 and 10, seen once each, share an id.
TABLE_IDS = [[0, 3], [1, 4], [1, 3], [0, 4], [2, 5], [2, 5]]
TABLE_LABELS = [1, 0, 0, 1, 0, 1]

RATINGS = """\
userId,movieId,rating,timestamp
1,10,4.0,100
1,20,3.5,200
2,10,0.5,300
2,20,5.0,400
"""
RATINGS_BODY = RATINGS.split("\n", 1)[1]

CRITEO_HEADER = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
CRITEO_ROWS = [
    [label, count, *["3"] * 11, "", category, *["0000abcd"] * 24, ""]
    for label, count, category in [
        ("0", "1000", "68fd1e64"),
        ("1", "-1", "12345678"),
        ("1", "1001", "12345678"),
        ("0", "-1", "68fd1e64"),
        ("0", "", ""),
        ("1", "", ""),
    ]
]


def join(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def with_ids(rows):
    return [[str(number), *row] for number, row in enumerate(rows)]


def each_line(change, text=TABLE):
    return "".join(change(line) + "\n" for line in text.splitlines())


def relabel(yes, no):
    return TABLE.replace(",1\n", f",{yes}\n").replace(",0\n", f",{no}\n")


CRITEO = join(CRITEO_ROWS)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return click_data.read(path, **options)

    return write_and_read


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=list(named))


@cases(
    clean=TABLE,
    bom="\ufeff" + TABLE,
    crlf=TABLE.replace("\n", "\r\n"),
    cr=TABLE.replace("\n", "\r"),
    no_last_newline=TABLE.rstrip(),
    tabs=TABLE.replace(",", "\t"),
    semicolons=TABLE.replace(",", ";").replace("New York", "New York, NY"),
    bars=TABLE.replace(",", "|"),
    spaces=TABLE.replace(",", " , "),
    quoted=each_line(lambda line: ", ".join(f'"{field}"' for field in line.split(","))),
    quoted_specials=TABLE.replace("New York", '"New ""York"",\nNY"'),
    blank_rows="\n" + TABLE.replace("0\n7", "0\n\n,,\n  \n7") + "\n\n",
    title="Clicks, March\nlabel,,\n\n" + TABLE,
    trailing_separators=each_line(lambda line: line + ","),
    unnamed_index="," + join(with_ids([line] for line in TABLE.splitlines()), ",")[2:],
    row_ids="id" + join(with_ids([line] for line in TABLE.splitlines()), ",")[1:],
    reordered=each_line(lambda line: ",".join(reversed(line.split(",")))),
    header_spelling=TABLE.replace("user,city,label", "User,city,CLICKED"),
    float_ids=TABLE.replace("7,Z", "7.0,Z"),
    long_ids=TABLE.replace("7,", f"{2**63},").replace("8,", f"{2**63 + 1},"),
    na_is_a_category=TABLE.replace("Zürich", "NA"),
    booleans=relabel("True", "FALSE"),
    yes_no=relabel("yes", "No"),
    float_labels=relabel("1.0", "0.0"),
    signs=relabel("+1", "-1"),
)
def test_table(read, case):
    clicks = read(case)
    assert clicks.ids.tolist() == TABLE_IDS
    assert clicks.labels.tolist() == TABLE_LABELS
    assert clicks.vocabulary_size == 6


@cases(gz=("data.csv.gz", gzip.compress), bz2=("data.csv.bz2", bz2.compress))
def test_compressed(read, case):
    name, compress = case
    assert read(compress(TABLE.encode("utf-8-sig")), name).ids.tolist() == TABLE_IDS


def test_named_label_and_line_limit(read):
    clicks = read(TABLE.replace("label", "Did Buy"), label="did_buy", max_lines=5)
    assert clicks.fields == ("city", "user")
    assert clicks.labels.tolist() == TABLE_LABELS[:4]


@cases(
    plain="{:.2f}".format,
    grouped="${:,.2f}".format,
    decimal_comma=lambda price: f"{price:,.2f}".translate(str.maketrans(",.", ".,")),
    spaced=lambda price: f"{price:,.2f} €".translate(str.maketrans(",.", "\xa0,")),
)
def test_fractions_fall_into_quantiles(read, case):
    prices = [case(50 * n + 0.25) for n in range(64)] + ["", "n/a"]
    clicks = read("price;label\n" + "".join(f"{price};1\n" for price in prices))
    assert clicks.ids[:, 0].tolist() == [n // 2 for n in range(66)]


@cases(
    clean=("ratings.csv", RATINGS),
    decimal_comma=("ratings.csv", RATINGS.replace(",", ";").replace(".", ",")),
    snake_case=("x.csv", RATINGS.replace("userId,movieId", "user_id,movie_id")),
    ml_1m=("ratings.dat", RATINGS_BODY.replace(",", "::")),
    ml_100k=("u.data", RATINGS_BODY.replace(",", "\t")),
)
def test_movielens(read, case):
    name, content = case
    clicks = read(content, name)
    assert clicks.fields == ("userId", "movieId")
    assert clicks.ids.tolist() == [[0, 2], [0, 3], [1, 2], [1, 3]]
    assert clicks.labels.tolist() == [1, 0, 0, 1]
    assert "GroupLens" in clicks.source


@cases(
    clean=CRITEO,
    commas=join(CRITEO_ROWS, ","),
    header=join([CRITEO_HEADER, *CRITEO_ROWS], ","),
    numbered_header=join([map(str, range(40)), *CRITEO_ROWS], ","),
    ids=join(with_ids(CRITEO_ROWS)),
    header_and_ids=join([["Id", *CRITEO_HEADER], *with_ids(CRITEO_ROWS)], ","),
    unnamed_index=join([["", *CRITEO_HEADER], *with_ids(CRITEO_ROWS)], ","),
    trailing_separators=each_line(lambda line: line + "\t", CRITEO),
    floats=CRITEO.replace("1000", "1000.0").replace("-1", "-1.0"),
    thousands=CRITEO.replace("1000", "1,000"),
    upper_case=CRITEO.replace("68fd1e64", "68FD1E64", 1),
    title="Exported\ton Monday\n\n" + CRITEO,
)
def test_criteo(read, case):
    clicks = read(case)
    assert "Criteo" in clicks.source
    assert clicks.fields == ("I1", "C1")
    assert clicks.ids.tolist() == [[0, 3], [1, 4], [0, 4], [1, 3], [2, 5], [2, 5]]
    assert clicks.labels.tolist() == [0, 1, 1, 0, 0, 1]


def test_sparse_first_criteo_row_is_an_example(read):
    assert len(read("1" + "\t" * 39 + "\n" + CRITEO)) == 7


@cases(
    empty=("\n", "the file is empty"),
    header_only=("user,label\n", "a header and no examples"),
    no_label=(TABLE.replace("label", "y"), "line 1 is 'user,city,y'.* --label"),
    two_labels=(TABLE.replace("city", "click"), r"\['click', 'label'\].* --label"),
    same_names=(TABLE.replace("city", "user"), "line 1: two columns are named 'user'"),
    short_row=(TABLE + "\n7,1\n", "line 9: expected 3 fields, found 2"),
    long_row=(TABLE.replace("7,Zürich", "7,Zürich,CH"), "line 2: expected 3 fields, found 4"),
    open_quote=(TABLE.replace("8,Z", '8,"Z'), "line 5 .* close each quoted field"),
    label=(TABLE + '7,"a\nb",1\n\n7,c,maybe\n', "line 11, column 'label': 'maybe' is not a label"),
    missing_label=(TABLE + "7,c,\n", "line 8, column 'label': '' is not a label"),
    three_classes=(TABLE + "7,c,-1\n", "line 8, column 'label': '-1' is not a label"),
    no_features=("id,label\n1,0\n2,1\n", "every feature is constant or never repeats"),
    text_among_prices=(
        "price,label\n" + "".join(f"{n}.5,1\n" for n in range(40)) + "free,0\n",
        "line 42, column 'price': 'free' is not a number",
    ),
    rating=(RATINGS.replace("3.5", "35"), "line 3, column 'rating': '35' is not a rating"),
    movie=(RATINGS.replace("1,20", "1,"), "line 3, column 'movieId': '' is not an id"),
    count=(CRITEO.replace("1001", "1.001"), "line 3, column 'I1': '1.001' is not an integer"),
    hash=(CRITEO.replace("12345678", "1.2E+7"), r"line 2, column 'C1': .* \(and 1 more\)"),
    cut_first_row=(CRITEO[30:], "line 1: expected 40 fields"),
    unlabelled_criteo=(join(row[1:] for row in CRITEO_ROWS), "Criteo has a label, 13 integers"),
    latin_1=(TABLE.encode("latin-1"), "byte 0xfc is not UTF-8; save"),
    utf_16=(TABLE.encode("utf-16"), "is not UTF-8; save"),
    misnamed_gzip=(gzip.compress(TABLE.encode()), r"name it \*\.gz"),
)
def test_error_names_the_cause(read, case):
    content, message = case
    with pytest.raises(DataError, match=rf"data\.csv: .*{message}"):
        read(content)


def test_unreadable_files(read, tmp_path):
    with pytest.raises(DataError, match=r"data\.gz: .* that the file is whole"):
        read(gzip.compress(TABLE.encode())[:-10], "data.gz")
    with pytest.raises(DataError, match=re.escape(f"{tmp_path}/absent.csv: No such file")):
        click_data.read(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="no header names a column 'bought'"):
        read(CRITEO, label="bought")


def test_split_holds_out_a_fifth_of_each_class():
    clicks = generate(1000)
    training, held_out = clicks.split()
    assert sorted([*training.ids.tolist(), *held_out.ids.tolist()]) == sorted(clicks.ids.tolist())
    assert np.bincount(held_out.labels) == pytest.approx(np.bincount(clicks.labels) / 5, abs=1)


def test_split_needs_both_classes(read):
    with pytest.raises(DataError, match="0 of 6 examples are clicks"):
        read(relabel(0, 0)).split()
