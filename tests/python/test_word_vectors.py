"""`embank import`, on word vectors as text, gzipped, without tokens and in word2vec's binary."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import embank
from goldens import GOLDEN
from support import assert_same_state
from table_files import GLOVE, TOKENS, WEIGHTS, Command, random_rows

GENSIM = GOLDEN / "gensim"
WORDS = TOKENS[:5]
TEXTS = {
    "glove": GLOVE,
    "word2vec": "7 3\n" + GLOVE,
    "fasttext": "7 3\n" + GLOVE.replace("\n", " \n"),
    "windows": "\ufeff7 3\r\n" + GLOVE.replace("\n", "\r\n"),
    "bom": "\ufeff" + GLOVE,
    "blank lines": "\n" + GLOVE.replace("\n", "\n \n"),
    "no last line break": GLOVE[:-1],
    "tabs and exponents": "".join(
        "\t".join([token, *(f"{value:+.4E}" for value in row)]) + "\n"
        for token, row in zip(TOKENS, WEIGHTS, strict=True)
    ),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_word_vectors(text: str, command: Command, client: embank.Client, tmp_path: Path) -> None:
    (tmp_path / "w.txt").write_bytes(text.encode())
    told = command("import", tmp_path / "w.txt", "--table", "t")
    assert "the first being 'new york'" in told
    assert ("cut short" in told) == (not text.endswith("\n"))
    assert client.table("t").size() == len(TOKENS)
    assert np.array_equal(client.table("t").lookup(TOKENS), WEIGHTS)


def test_repeated_tokens_are_reported(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    (tmp_path / "w.txt").write_text("a 1 2.5\nb 3 4\na 5 6\n")
    assert "1 rows repeat" in command("import", tmp_path / "w.txt", "--table", "t")
    assert client.table("t").lookup(["a"]).tolist() == [[5, 6]]


@pytest.mark.parametrize("path", sorted(GENSIM.iterdir()), ids=lambda path: path.name)
def test_what_gensim_saves_and_every_cut_of_it(
    path: Path, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    shutil.copy(path, tmp_path / "no extension")
    assert "note: tokens" not in command("import", tmp_path / "no extension", "--table", "t")
    table = client.table("t")
    assert (table.size(), table.lookup(WORDS).tolist()) == (5, WEIGHTS[:5].tolist())
    whole, bad, before = path.read_bytes(), tmp_path / path.name, table.retrieve()
    # Plain text that is cut within its last number is still text.
    damaged = [whole[:size] for size in range(1, len(whole) - 6, 7)] + [whole + b"x"]
    if path.suffix == ".gz":
        damaged += [whole[:-1], whole[:-6] + b"\0\0" + whole[-4:], whole[:40] + whole[41:]]
    for contents in damaged:
        bad.write_bytes(contents)
        assert str(bad) in command.fails("import", bad, "--table", "t", "--replace", "--yes")
    assert_same_state(table.retrieve(), before)


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_large_binary_files_in_several_gzip_members(
    ending: bytes, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    weights, path = random_rows(9000, 30), tmp_path / "w.bin.gz"
    tokens = [b"w%d" % number for number in range(len(weights))]
    rows = [b"%b %b%b" % (t, r.tobytes(), ending) for t, r in zip(tokens, weights, strict=True)]
    whole = b"9000 30\n" + b"".join(rows)
    path.write_bytes(gzip.compress(whole[:500_001], 1) + gzip.compress(whole[500_001:], 1))
    command("import", path, "--table", "t")
    assert np.array_equal(client.table("t").lookup(tokens), weights)
    for wrong in (whole.replace(b"9000 30", b"9000 29"), whole.replace(b"\n", b"\r\n")):
        path.write_bytes(wrong)
        assert "word2vec's binary format" in command.fails("import", path, "--table", "bad")


def test_tokens_that_are_not_utf8_keep_their_bytes(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    tokens = [b"a", "café".encode("latin-1"), "東京".encode()[:4]]
    (tmp_path / "w.vec").write_bytes(b"3 1\n%b 1\n%b 2\n%b 3\n" % tuple(tokens))
    told = command("import", tmp_path / "w.vec", "--table", "t")
    assert "2 tokens are not UTF-8, the first being 'caf\\xe9'" in told
    assert client.table("t").lookup(tokens).tolist() == [[1], [2], [3]]
    (tmp_path / "tokens").write_bytes(b"\n".join(tokens))
    command("export", tmp_path / "out.vec", "--table", "t", "--tokens", tmp_path / "tokens")
    assert (tmp_path / "out.vec").read_bytes() == (tmp_path / "w.vec").read_bytes()


SAVETXT = {
    "w.txt": {},
    "w.txt.gz": {},
    "vecs.tsv": {"delimiter": "\t", "fmt": "%g", "newline": "\r\n"},
    "comment.txt": {"header": "the weights\n7 3"},
    "counted.txt": {"header": "7 3", "comments": ""},
}


@pytest.mark.parametrize("name", SAVETXT)
def test_vectors_without_tokens(
    name: str, command: Command, client: embank.Client, tmp_path: Path
) -> None:
    np.savetxt(tmp_path / name, WEIGHTS, **SAVETXT[name])
    assert "have no tokens" in command("import", tmp_path / name, "--table", "t")
    assert client.table("t").vocabulary_size == len(WEIGHTS)
    assert np.array_equal(client.table("t").retrieve()["parameters"], WEIGHTS)


def test_a_first_column_that_can_be_read_in_several_ways_needs_a_flag(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    path, rows = tmp_path / "w.txt", np.column_stack([np.arange(7) * 3, WEIGHTS])
    for text, words in [
        ("250.01 0.5 1\n401.9 1 2\n", "--integer-tokens, --text-tokens or --no-tokens"),
        ("0\t1\t2\n0.5\t1\t2\n", "may be a heading"),
        ("2 2\n0.5 1\n0.25 2\n", "may be a heading"),
        ("#N/A 1\n0.5 2\n0.25 3\n", "line 1: value 1 of the row is '#N/A'"),
        ("0.5 1\n0.25 2\n0.x 3\n", "line 3: value 1 of the row is '0.x'"),
    ]:
        path.write_text(text)
        assert words in command.fails("import", path, "--table", "t")
    np.savetxt(path, rows)
    assert "--no-tokens" in command.fails("import", path, "--table", "t")
    for flag in ("no", "integer", "text"):
        command("import", path, "--table", flag, f"--{flag}-tokens")
    assert np.array_equal(client.table("no").lookup(np.arange(7)), rows)
    assert np.array_equal(client.table("integer").lookup(np.arange(7) * 3), WEIGHTS)
    assert np.array_equal(client.table("text").lookup([f"{3:.18e}"]), WEIGHTS[1:2])


def test_an_export_comes_back_under_its_own_ids(
    command: Command, client: embank.Client, tmp_path: Path
) -> None:
    table, path = client.create_table("t", 3), tmp_path / "t.vec"
    table.load(WEIGHTS[:3], ids=[-(2**63), 2, 2**63 - 1])
    command("export", path, "--table", "t")
    command("import", path, "--table", "back")
    assert_same_state(client.table("back").retrieve(), table.retrieve())
    copy = shutil.copyfile(path, tmp_path / "copy.vec")
    assert "--integer-tokens if they are ids" in command.fails("import", copy, "--table", "copy")
    assert command.json("import", copy, "--list")["tensors"][0]["shape"] == [3, 3]

    (tmp_path / "tokens").write_text("1\n2\n")
    command("export", path, "--table", "t", "--tokens", tmp_path / "tokens")
    command("import", path, "--table", "words")
    assert np.array_equal(client.table("words").lookup(["2"]), table.lookup(["2"]))

    path.write_text("2 1\n9 0.5\n4 1.5\n")  # By frequency, as item2vec leaves them.
    assert "pass --integer-tokens" in command("import", path, "--table", "items")
    assert client.table("items").lookup(["4"]) == 1.5
