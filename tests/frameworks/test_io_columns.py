"""Parquet and CSV, as pandas, Arrow and NumPy write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embank
from damaged_files import check_damage_is_refused, refusal
from embank import io
from embank.io import _parquet_export
from table_files import random_rows

ROWS = random_rows(5, 12)
IDS = [7, -3, 2**40, 0, 12]
WORDS = ["cat", "NA", "é, or not", "1984", "two\nlines"]
WIDE = pd.DataFrame(ROWS)
NAMED = WIDE.add_prefix("emb_")
VECTORS = pd.DataFrame({"vector": list(ROWS)})

FRAMES = {
    "vectors": (VECTORS.assign(id=IDS, title="x", score=0.5), IDS),
    "lists of doubles": (pd.DataFrame({"movieId": IDS, "title": WORDS, "v": ROWS.tolist()}), IDS),
    "words": (VECTORS.assign(word=WORDS, count=3), WORDS),
    "categories": (VECTORS.assign(token=pd.Categorical(WORDS)), WORDS),
    "unsigned": (VECTORS.assign(id=np.int64(IDS).astype(np.uint64)), IDS),
    "ids as floats": (VECTORS.assign(id=np.float64(IDS)), IDS),
    "a column each": (NAMED.assign(user_id=IDS, age=30, score=0.5), IDS),
    "columns by name": (NAMED[sorted(NAMED)].assign(id=IDS), IDS),
    "first column": (pd.concat([pd.Series(WORDS, name="name"), NAMED], axis=1), WORDS),
    "no ids": (NAMED, range(5)),
    "numbered": (WIDE.rename(columns=str), range(5)),
}


def check(table, ids, rows=ROWS):
    found, known = table.find(list(ids))
    np.testing.assert_allclose(found, rows, rtol=2e-7, atol=1e-8)
    assert (known.all(), table.size()) == (True, len(ids))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("name", FRAMES)
def test_frames_as_pandas_saves_them(client, tmp_path, name, suffix):
    frame, ids = FRAMES[name]
    getattr(frame, f"to_{suffix}")(tmp_path / f"rows.{suffix}", index=False)
    check(io.import_table(client, tmp_path / f"rows.{suffix}", "t"), ids)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
@pytest.mark.parametrize("index", [IDS, WORDS, range(5), range(1, 11, 2)], ids=str)
def test_the_index_of_a_frame_is_its_ids(client, tmp_path, index, suffix):
    frame = WIDE.rename(columns=str).set_axis(index)
    getattr(frame, f"to_{suffix.removesuffix('.gz')}")(tmp_path / f"rows.{suffix}")
    check(io.import_table(client, tmp_path / f"rows.{suffix}", "t"), index)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ","},
        {"sep": "\t"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"quoting": 1},
        {"header": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("ids", [IDS, WORDS], ids=["ids", "words"])
def test_csv_as_spreadsheets_save_it(client, tmp_path, ids, options):
    NAMED.set_axis(pd.Index(ids, name="id")).to_csv(tmp_path / "rows.csv", **options)
    with (tmp_path / "rows.csv").open("a") as file:
        print("  ", options.get("sep", ",") * 12, sep="\n", file=file)
    check(io.import_table(client, tmp_path / "rows.csv", "t"), ids)


def test_numpys_text_keeps_its_first_column(client, tmp_path):
    path = tmp_path / "rows.csv"
    np.savetxt(path, ROWS, delimiter=",")
    check(io.import_table(client, path, "plain"), range(5))
    np.savetxt(path, np.c_[IDS, ROWS], delimiter=",")
    assert "may hold ids or values; pass tokens='integer' or tokens='none'" in refusal(client, path)
    check(io.import_table(client, path, "ids", tokens="integer"), IDS)
    assert io.import_table(client, path, "values", tokens="none").dim == 13


def test_a_folder_of_sparks_vectors(client, tmp_path):
    vectors = [{"type": 1, "size": None, "indices": None, "values": row} for row in ROWS.tolist()]
    table = pa.table({"id": IDS, "features": vectors})
    for number, part in enumerate([table[:0], table[:2], table[2:]]):
        pq.write_table(part, tmp_path / f"part-0000{number}-c000.snappy.parquet")
    for name in ("_SUCCESS", ".part-00000-c000.snappy.parquet.crc"):
        (tmp_path / name).touch()
    check(io.import_table(client, tmp_path, "t"), IDS)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("frame", "words", "remedy"),
    [
        (VECTORS.assign(id=IDS, other=list(-ROWS)), "'vector', 'other'", {"tensor": "vector"}),
        (NAMED.join(-WIDE.add_prefix("b")).assign(id=IDS), "'emb_', 'b'", {"tensor": "emb"}),
        (VECTORS.assign(user_id=IDS, shop_id=1), "'user_id', 'shop_id'", {"ids": "user_id"}),
        (VECTORS.assign(user=IDS, shop=1), "'user', 'shop'", {"ids": "user"}),
        (VECTORS.assign(user=IDS, shop_id=1), "its values repeat", {"ids": "user"}),
        (NAMED.assign(id=IDS, emb_20=0.5), "have a gap", {"columns": list(NAMED)}),
        (
            WIDE.rename(columns=lambda n: "v" * (n + 1)).assign(id=IDS, score=0.5),
            "columns=[A, B, C]",
            {"columns": ["v" * (n + 1) for n in WIDE]},
        ),
    ],
)
def test_an_ambiguous_file_says_what_settles_it(client, tmp_path, suffix, frame, words, remedy):
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"rows.{suffix}", index=False)
    assert words in refusal(client, path)
    check(io.import_table(client, path, "t", **remedy), IDS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,v0,v1\n007,1,2\n", "'007', so it is unclear"),
        ("id,v0,v1\n1.23457E+11,1,2\n", "'1.23457E+11', so it is unclear"),
        ("id,v0,v1\n1,1,2\n2,,3\n", "row 2 lacks a value in 'v0'"),
        ("id,v0,v1\n,1,2\n1,2,3\n", "row 1 lacks a value in 'id'"),
        ("id,v0,v1\n1,1.5,2\n2,3,x\n", "invalid value 'x'"),
        ("id,v0,v1\n1,1.5,2\n2,3,nan\n", "hold nan for id 2"),
        ("id,v0,v1\n1,1.5,2\n2,3", "row 3 has 2 cells"),
        ("My vectors\nid,v0,v1\n1,1.5,2\n", "row 2 has 3 cells"),
        ('id,v\n1,"[1.5, 2]"\n2,[3]\n', "row 2 has 1 values in 'v', and not 2"),
        ("id,v\n1,[1.5 2 ... 3]\n", "NumPy left values out"),
        ("id,v0,v1\n\xe9,1.5,2\n", "UTF-8"),
        ("id,v0,v1\n1,(1.5),2\n", "invalid value '(1.5)'"),
        ("id,v0,v1\n1,1.5,2\n2,1,1\nTotal,2.5,3\n", "'Total', so it is unclear"),
        ("Vectors,,\nid,v0,v1\n1,1.5,2\n", "at most a header"),
        ("id,v0,v1\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(client, tmp_path, text, words):
    (tmp_path / "rows.csv").write_text(text, "latin-1")
    assert words in refusal(client, tmp_path / "rows.csv")


def test_a_long_csv_is_checked_to_its_end(client, tmp_path):
    rows, path = random_rows(30_000, 16), tmp_path / "rows.csv"
    pd.DataFrame(rows).to_csv(path)
    check(io.import_table(client, path, "t"), range(len(rows)), rows)
    whole = path.read_text()
    path.write_text(whole + "total" + ",1" * 16)
    assert "'total', which is no integer" in refusal(client, path)
    path.write_text(whole[:-50])
    assert "Expected 17 columns" in refusal(client, path)


@pytest.mark.parametrize("size", [None, 3000])
@pytest.mark.parametrize(
    "optimizer", [embank.Adam(0.5), embank.RowwiseAdagrad()], ids=["Adam", "row-wise"]
)
def test_an_export_is_read_by_pandas_and_comes_back_whole(
    client, tmp_path, monkeypatch, optimizer, size
):
    monkeypatch.setattr(_parquet_export, "_ROW_GROUP_BYTES", 1)
    path = tmp_path / "t.parquet"
    table = client.create_table("t", 100, vocabulary_size=size, optimizer=optimizer)
    io.export_tables(client, path, ["t"])
    np.testing.assert_equal(io.import_table(client, path, "empty").retrieve(), table.retrieve())
    table.update(np.arange(3000), random_rows(3000, 100), step=9)
    io.export_tables(client, path, ["t"])
    frame, state = pd.read_parquet(path), table.retrieve()
    assert list(frame) == ["id", "embedding", *table.slots]
    np.testing.assert_equal([np.stack(frame[name]) for name in frame], list(state.values()))
    back = io.import_table(client, path, "back")
    np.testing.assert_equal(back.retrieve(), state)
    assert (back.optimizer, back.vocabulary_size, back.step) == (optimizer, size, 9)
    with pytest.raises(embank.InvalidArgument, match="holds the tables 't'; pass overwrite=True"):
        io.export_tables(client, path, ["back"])


def test_a_rounded_export_that_overflows_leaves_the_old_file(client, tmp_path):
    table = client.create_table("t", 12)
    table.load(ROWS, ids=IDS)
    io.export_tables(client, tmp_path / "t.parquet", dtype="float16")
    table.load(ROWS * 1e6, ids=IDS)
    with pytest.raises(embank.FailedPrecondition, match="out of range for float16"):
        io.export_tables(client, tmp_path / "t.parquet", dtype="float16")
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]
    check(
        io.import_table(client, tmp_path / "t.parquet", "back"), IDS, ROWS.astype("e").astype("f")
    )


def test_damaged_files_change_nothing(client, tmp_path):
    for name in ("pandas.parquet", "rows.csv.gz"):
        getattr(NAMED, "to_csv" if "csv" in name else "to_parquet")(tmp_path / name)
        check_damage_is_refused(client, tmp_path / name)
    client.create_table("t", 12, vocabulary_size=5).load(ROWS)
    io.export_tables(client, tmp_path / "ours.parquet")
    check_damage_is_refused(client, tmp_path / "ours.parquet", values=ROWS)
