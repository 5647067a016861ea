"""s3:// and gs://, on SeaweedFS and on a mock. Every address of a cloud is turned to the mock."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch

import embank
from bucket_mock import KEY_ID, TOKEN, bucket_mock
from damaged_files import refusal
from embank import io
from embank.io import _buckets, _orbax
from s3_server import s3_server
from sparse_core import Job, state_of, train
from table_files import random_rows

ROWS = random_rows(40, 8)


@pytest.fixture(autouse=True)
def mock(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GCS_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with bucket_mock() as server:
        monkeypatch.setattr(_buckets, "_GOOGLE", f"http://{server.host}")
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, f"http://{server.host}")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, server.host)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("EMBANK_S3_RETRY_SECONDS", "0.1")
        yield server


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def url(seaweed, client, mock, monkeypatch):
    """Gives a URL on SeaweedFS with its own settings. The process's own lead to the mock."""
    bucket, variables = seaweed
    for part in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"OWN_{part}", variables[f"AWS_{part}"])
        monkeypatch.setenv(f"AWS_{part}", "of another location")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of another location")
    settings = f"endpoint={variables['AWS_ENDPOINT_URL']}&region=us-east-1&key=OWN"
    yield lambda key, scheme="s3": f"{scheme}{bucket[2:]}/{client.namespace}/{key}?{settings}"
    assert (mock.signatures, mock.identity_requests) == (set(), [])


@pytest.fixture
def table(client):
    created = client.create_table("t", 8, vocabulary_size=40)
    created.load(ROWS)
    return created


def copy(source, target):
    source, target = _buckets.locate(source), _buckets.locate(target)
    for relative in source.walk():
        (target / relative).write((source / relative).read())


def comes_back(client, path, **options):
    io.export_tables(client, path, ["t"], **options)
    back = io.import_table(client, path, "back", replace=True)
    return np.array_equal(back.retrieve()["parameters"], ROWS)


@pytest.mark.parametrize(
    ("name", "scheme", "options"),
    [
        ("a b+é.parquet", "s3", {}),
        ("t.parquet", "gs", {}),
        ("t.pt", "s3", {}),
        ("steps", "gs", {"chips": 2, "cores_per_chip": 2}),
        ("t.safetensors", "s3", {}),
        ("t.npy", "s3", {"shards": 3}),
        ("model/ckpt", "gs", {"shards": 2}),
    ],
)
def test_every_kind_of_export_comes_back(client, table, url, name, scheme, options):
    assert comes_back(client, url(name, scheme), **options)
    assert comes_back(client, url(name, scheme), **options, overwrite=True)
    with pytest.raises(
        embank.InvalidArgument, match=f"this would replace {scheme}://.*overwrite=True"
    ):
        io.export_tables(client, url(name, scheme), ["back"], **options)


def test_files_of_other_writers_are_read_in_place(client, tmp_path, url):
    import h5py

    np.savez_compressed(tmp_path / "rows.npz", ROWS)
    np.savetxt(tmp_path / "rows.csv", ROWS, delimiter=",")
    torch.save({"t": torch.tensor(ROWS)}, tmp_path / "model.pt")
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["t"] = ROWS
    copy(tmp_path, url(""))
    for path in tmp_path.iterdir():
        table = io.import_table(client, url(path.name), "t", replace=True)
        np.testing.assert_equal(table.retrieve()["parameters"], ROWS)


@pytest.mark.parametrize("largest", [32, _orbax.LARGEST_WHOLE_CHUNK])
def test_a_jobs_checkpoint_is_changed_in_its_bucket(client, tmp_path, url, monkeypatch, largest):
    monkeypatch.setattr(_orbax, "LARGEST_WHOLE_CHUNK", largest)
    job = Job(["users", "items"], 2, 4)
    job.save(tmp_path / "job")
    copy(tmp_path / "job", url("job"))
    copy(tmp_path / "job/1000/optimizer", url("job/2000/optimizer"))  # It is unfinished.
    table = io.import_table(client, url("job"), "items")
    for _ in ("a new step", "in place"):
        train([table], 1001)
        io.export_tables(client, url("job"), [table], into=True)
    copy(url("job/1001"), tmp_path / "back/1001")
    restored = job.restore(tmp_path / "back").model["layer"]["value"]
    np.testing.assert_equal(
        job.unstack(restored, job.spec), job.state | state_of(client, ["items"])
    )


def test_a_large_file_goes_in_parts_and_a_failed_one_never_appears(client, url, monkeypatch):
    monkeypatch.setattr(_buckets, "_PART_BYTES", 5 * 2**20)
    rows = random_rows(3000, 1024)
    table = client.create_table("t", 1024, vocabulary_size=3000)
    table.load(rows)
    io.export_tables(client, url("t.parquet"), ["t"])
    table.load(np.full((1, 1024), 1e9), ids=[2999])
    with pytest.raises(embank.FailedPrecondition, match="out of range"):
        io.export_tables(client, url("t.parquet"), ["t"], dtype="float16")
    back = io.import_table(client, url("t.parquet"), "back")
    assert np.array_equal(back.retrieve()["parameters"], rows)


def test_errors_name_the_location_and_the_remedy(client, url, monkeypatch):
    assert "no such file" in refusal(client, url("missing.parquet"))
    assert "no such file" in refusal(client, url("missing"))
    _buckets.locate(url("short.safetensors")).write(b"12")
    assert "cut short" in refusal(client, url("short.safetensors"))
    assert "set NONE_ACCESS_KEY_ID and" in refusal(client, url("t.pt") + "&key=NONE")
    assert "setting 'zone'" in refusal(client, url("t.pt") + "&zone=a")
    closed = url("t.pt") + "&endpoint=http://127.0.0.1:1"
    assert "check the endpoint" in refusal(client, closed, error=embank.Unavailable)
    monkeypatch.setenv("OWN_SECRET_ACCESS_KEY", "wrong")
    assert "check the credentials" in refusal(client, url("t.pt"), error=embank.PermissionDenied)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize(
    ("name", "options"), [("t.parquet", {}), ("steps", {"chips": 1, "cores_per_chip": 2})]
)
def test_no_identity_is_asked_for_by_default(client, table, mock, scheme, name, options):
    assert comes_back(client, f"{scheme}://bucket/{name}", **options)
    mock.required = "something"
    assert "identity=workload" in refusal(
        client, f"{scheme}://bucket/{name}", error=embank.PermissionDenied
    )
    assert (mock.signatures, mock.identity_requests) == ({""}, [])


def test_the_identity_of_a_pod_at_google(client, table, mock):
    mock.required = f"Bearer {TOKEN}"
    assert comes_back(client, "gs://bucket/steps?identity=workload", chips=1, cores_per_chip=2)
    assert set(mock.identity_requests) == {
        "/computeMetadata/v1/instance/service-accounts/default/token"
    }


def test_the_identity_of_a_pod_at_amazon(client, table, mock, tmp_path, monkeypatch):
    path = "s3://bucket/t.parquet?identity=workload&region=far-east-9"
    assert "has no workload identity" in refusal(client, path)
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://{mock.host}/credentials")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    mock.required = f"Credential={KEY_ID}/"
    assert comes_back(client, path)
    assert all("/far-east-9/s3/" in signature for signature in mock.signatures)
    assert set(mock.identity_requests) == {"/credentials"}


def test_the_file_of_a_service_account(client, table, mock, tmp_path, monkeypatch):
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True, check=True)
    account = {"private_key": key.stdout, "private_key_id": "1", "client_email": "job@example.com"}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert "key.json" in refusal(client, "gs://bucket/t.parquet")
    (tmp_path / "key.json").write_text(json.dumps({"type": "service_account", **account}))
    mock.required = "Bearer ey"
    assert comes_back(client, "gs://bucket/t.parquet")
    assert mock.identity_requests == []


def test_the_folders_of_tensorflow_and_hugging_face(client, table, tmp_path, url):
    import tensorflow as tf
    from safetensors.numpy import save_file

    model = tf.Module()
    model.t, model.other = tf.Variable(ROWS), tf.Variable(-ROWS)
    tf.saved_model.save(model, str(tmp_path / "saved"))
    tf.train.CheckpointManager(tf.train.Checkpoint(model), tmp_path / "steps", 1).save()
    shards = {"t": "model-00001-of-00002.safetensors", "other": "model-00002-of-00002.safetensors"}
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for key, name in shards.items():
        save_file({key: getattr(model, key).numpy()}, tmp_path / "hub" / name)
    copy(tmp_path, url(""))
    for name in ("saved", "steps", "hub", "hub/model.safetensors.index.json"):
        back = io.import_table(client, url(name), "back", tensor="other", replace=True)
        np.testing.assert_equal(back.retrieve()["parameters"], -ROWS)

    table.load(2 * ROWS)
    io.export_tables(client, url("steps/ckpt-1"), ["t"], into=True)
    copy(url("steps"), tmp_path / "back")
    tf.train.Checkpoint(model).read(str(tmp_path / "back/ckpt-1"))
    np.testing.assert_equal([model.t.numpy(), model.other.numpy()], [2 * ROWS, -ROWS])
