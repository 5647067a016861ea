"""No path is a URL, and nothing is written where a server deletes files."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import embank
from command_help import least_arguments, verbs
from local_cluster import LocalCluster
from support import FREE_PORTS, contents_of, counter, run
from table_files import CHECKPOINTS

URLS = [
    "gs://bucket/x",
    "gs:/bucket/x",
    "S3://bucket/x",
    "s3:/bucket/x",
    "http://127.0.0.1/x",
    "file:///x",
    "simplecache::gs://bucket/x",
    "parent/gs:/bucket/x",
]


def test_no_path_of_any_verb_is_a_url(command, tmp_path):
    paths = [(verb, one) for verb, known in verbs().items() for one in known if one.takes_path]
    assert {"--data", "--config", "--to", "--tokens", "FILE"} < {one.name for _, one in paths}
    written = [pair for pair in paths if pair[1].name in ("--data", "--to", "FILE")]
    cases = [*zip(paths, itertools.cycle(URLS)), *itertools.product(written, URLS)]
    cases += [(pair, "s3://bucket/x") for pair in written if pair[1].name == "--data"]
    for (verb, argument), url in cases:
        if url.startswith("gs://") and (argument.name == "FILE" or argument.type == "LOCATION"):
            continue
        rest = ["--stop-on-eof", *FREE_PORTS] if verb == ("serve",) else command.flags
        rest = [*least_arguments(verb, tmp_path, argument), *rest]
        result = run(*verb, *rest, argument.given(url), cwd=tmp_path)
        words = "is no location" if argument.type == "LOCATION" else "is a URL"
        assert result.returncode == 2
        assert f"{argument.name}: '{url}' {words}" in result.stderr, verb
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("url", [*URLS, Path("gs://bucket/x"), ""], ids=repr)
def test_python_takes_no_url_for_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for data, drives in [(url, None), ("store", [url])]:
        with pytest.raises(embank.InvalidArgument, match="is a URL" if url else "is empty"):
            embank.serve(data, drives=drives)
    assert list(tmp_path.iterdir()) == []


def test_a_colon_does_not_make_a_url(command, client, tmp_path):
    counter(client, vocabulary_size=2)
    (tmp_path / "gs:").mkdir()
    for name in ("run:1/t.npy", "12:00:/t.npy", "t:1.npy", "./gs:/t.npy"):
        assert run("export", name, "--table=t", *command.flags, cwd=tmp_path).returncode == 0
        assert np.load(tmp_path / name).shape == (2, 1)
    embank.serve(tmp_path / "gs:" / "store").stop()


def test_a_downloaded_checkpoint_may_still_name_its_bucket(command, tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "tf1_partitioned", tmp_path / "model")
    index = next(folder.glob("*.index"))
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "gs://bucket/run/{index.stem}"')
    assert command.json("import", folder, "--list") == command.json("import", index, "--list")
    index.unlink()
    assert "names the URL 'gs://bucket/run/" in command.fails("import", folder, "--list")


def assert_nothing_goes_into(folders, command):
    for folder in folders:
        for arguments in (
            ["export", folder / "t.npy", "--table=t"],
            ["export", folder / "new" / "ckpt", "--table=t", "--yes"],
            ["checkpoint", "copy", "one", "--to", folder],
        ):
            assert "where files get deleted" in command.fails(*arguments, status=2), folder


@pytest.fixture
def source(client):
    counter(client, vocabulary_size=2)
    client.checkpoint("one")


def test_nothing_is_written_into_a_stores_folders(source, command, tmp_path):
    data, drive, fast, lone = (tmp_path / name for name in ("data", "disk", "fast", "lone"))
    embank.serve(lone).stop()
    shutil.rmtree(lone / "work")
    (tmp_path / "link").symlink_to(data / "work")
    with embank.serve(data, drives=[drive], shards=1) as running:
        with embank.connect(running.address) as client:
            counter(client)
        assert_nothing_goes_into([data / "work", drive], command)
    (data / "work").rename(fast)
    (data / "work").symlink_to(fast)
    before = set(tmp_path.rglob("*"))
    folders = [fast / "staging", tmp_path / "link", tmp_path / "missing" / ".." / "link", drive]
    assert_nothing_goes_into([*folders, lone / "work", lone / "drive"], command)
    result = run("export", "t.npy", "--table=t", *command.flags, cwd=fast)
    assert "where files get deleted" in result.stderr
    for new, drives in [(tmp_path / "link" / "b", None), (tmp_path / "b", [drive / "b"])]:
        with pytest.raises(embank.InvalidArgument, match="where files get deleted"):
            embank.serve(new, drives=drives)
    assert set(tmp_path.rglob("*")) == before

    for folder in (data, tmp_path / "work"):
        command("export", folder / "t.npy", "--table=t")
    embank.serve(data, drives=[drive]).stop()
    assert (data / "t.npy").exists()


def make_a_users_work(data, name="thesis"):
    (data / "work" / name).mkdir(parents=True)
    (data / "work" / name / "draft").write_text("mine")
    return contents_of(data / "work" / name)


@pytest.mark.parametrize("name", ["thesis", "staging", "0123456789abcdef"])
def test_a_server_does_not_take_a_users_folder_for_its_working_copies(name, tmp_path):
    drives, home = [tmp_path / "disk"], tmp_path / "home"
    embank.serve(tmp_path / "data", drives=drives).stop()
    before = make_a_users_work(home, name)
    with pytest.raises(embank.FailedPrecondition, match=f"holds '{name}'.*move it away"):
        embank.serve(home, drives=drives)
    assert contents_of(home) == before
    os.rename(home / "work" / name, home / name)
    embank.serve(home, drives=drives).stop()


def test_the_same_holds_in_a_cluster(source, command, tmp_path):
    with LocalCluster(tmp_path, 1) as cluster:
        assert_nothing_goes_into([tmp_path / "s0" / "work", tmp_path / "s0" / "drive"], command)
        before = make_a_users_work(tmp_path / "s1")
        with pytest.raises(embank.FailedPrecondition, match="holds 'thesis'"):
            cluster.start("s1")
        assert contents_of(tmp_path / "s1") == before


def test_a_running_server_leaves_what_is_put_among_its_working_copies(tmp_path):
    with embank.serve(tmp_path, shards=1) as running, embank.connect(running.address) as client:
        counter(client)
        before = make_a_users_work(tmp_path)
        client.drop_namespace("default")
    assert contents_of(tmp_path / "work") == before
