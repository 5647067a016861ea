"""What the Helm chart renders without a cluster, and which values it refuses."""

import re
import subprocess

import pytest

from chart_values import EVERYTHING
from control_plane import CHART, helm
from pod_runner import decoded
from support import run


def template(folder, values):
    return helm(folder, "template", "embank", CHART, values=values)


@pytest.mark.parametrize("values", [{}, {"servers": 6, "parity": 2, **EVERYTHING}])
def test_lint_passes(tmp_path, values):
    result = helm(tmp_path, "lint", "--strict", CHART, values=values)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"servers": 0}, "/servers"),
        ({"servers": 3, "parity": 0}, "/parity"),
        ({"servers": 3, "parity": 2}, "give at least 4"),
        ({"etcd": {"endpoints": ["etcd:2379"]}}, "are for a cluster"),
        ({"etcd": {"endpoints": ["http://etcd:2379"]}}, "/etcd/endpoints/0"),
        ({"etcd": {"user": "embank"}}, "give both or neither"),
        ({"servers": 3, "etcd": {"user": "u", "passwordSecret": "p"}}, "give etcd.endpoints"),
        ({"settings": {"lease": 5}}, "settings.lease is for a cluster"),
        ({"settings": {"create": "if-missing"}}, "'create' not allowed"),
        ({"resources": {"limits": {"memory": "4GB"}}}, "/resources/limits/memory"),
        ({"resources": {"limits": {"memory": "200Mi"}}}, "at least 256Mi"),
        ({"tls": {"enabled": False}}, "insecure=true"),
        ({"tls": {"clientCertificates": True}}, "give tls.secret"),
        ({"backup": {"prefix": ""}}, "/backup/prefix"),
        ({"backup": {"namespaces": ["a b"]}}, "/backup/namespaces/0"),
        ({"backup": {"enabled": True, "buckets": ["s3://b"]}}, "give backup.s3Secret"),
        ({"backup": {"enabled": True, "claims": ["c"], "parity": 1}}, "backup.parity is 1"),
        ({"podLabels": {"app.kubernetes.io/name": "x"}}, "by which the chart finds its pods"),
        ({"fullnameOverride": "1.x"}, "starts with a letter"),
    ],
)
def test_bad_values_are_named(tmp_path, values, complaint):
    result = template(tmp_path, values)
    assert result.returncode != 0
    assert complaint in result.stderr


@pytest.mark.parametrize(("limit", "size"), [("256Mi", 2**28), ("1.5Gi", 3 * 2**29), ("2T", 2e12)])
def test_the_memory_fills_the_limit(tmp_path, limit, size):
    rendered = template(tmp_path, {"resources": {"limits": {"memory": limit}}}).stdout
    [mebibytes] = re.findall(r"--memory=(\d+)MiB", rendered)
    assert 0 < size / 2**20 - (1.1 * int(mebibytes) + 100) < 32


def test_rendering_without_a_connection_permits_no_new_store(tmp_path):
    rendered = template(tmp_path, {"servers": 3}).stdout
    assert re.findall(r"EMBANK_SERVE_CREATE: (.*)", rendered) == ["never"]
    assert not re.search("--create|--servers|EMBANK_SERVE_SERVERS", rendered)


@pytest.mark.parametrize(
    ("secret", "hosts"),
    [
        ("tls", ["embank", "embank.default.svc", "embank-7.embank-headless.default.svc.k8s.test"]),
        ("etcd-tls", ["embank-etcd-2.embank-etcd.default.svc.k8s.test"]),
    ],
)
def test_the_generated_certificates_name_the_pods(tmp_path, secret, hosts):
    rendered = template(tmp_path, {"servers": 3, "clusterDomain": "k8s.test"}).stdout
    [text] = [one for one in rendered.split("\n---") if f'\n  name: "embank-{secret}"' in one]
    for name, pem in decoded({"data": dict(re.findall(r"(\w+\.crt): (\S+)", text))}).items():
        (tmp_path / name).write_text(pem)
    for host in hosts:
        for purpose in "sslserver", "sslclient":
            checks = ["-CAfile", "ca.crt", "-purpose", purpose, "-verify_hostname", host]
            verified = subprocess.run(["openssl", "verify", *checks, "tls.crt"], cwd=tmp_path)
            assert verified.returncode == 0


def test_the_password_for_etcd_is_a_mounted_secret(tmp_path):
    etcd = {"endpoints": ["etcd:2379"], "user": "a $(b): c", "passwordSecret": "login"}
    rendered = template(tmp_path, {"servers": 3, "etcd": etcd}).stdout
    assert '- "--etcd-user=a $$(b): c"' in rendered
    [folder] = re.findall(r"--etcd-password-file=(\S+)/password\n", rendered)
    [volume] = re.findall(rf"- name: (\S+)\s+mountPath: {folder}\n", rendered)
    assert re.search(rf'- name: {volume}\s+secret:\s+secretName: "login"', rendered)


def test_the_chart_is_of_this_version():
    version = run("--version").stdout.split()[1]
    assert f'appVersion: "{version}"' in (CHART / "Chart.yaml").read_text()


def test_the_pods_are_labelled_with_the_stored_format(tmp_path):
    source = (CHART.parents[1] / "storage/base/envelope.h").read_text()
    [stored] = re.findall(r"kFormatVersion = (\d+);", source)
    assert f'embank-format: "{stored}"' in template(tmp_path, {"servers": 3}).stdout
