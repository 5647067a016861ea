"""A real kube-apiserver and Kubernetes's own controllers on loopback, and helm to talk to them."""

import contextlib
import json
import os
import secrets
import shutil
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

from local_cluster import Etcd, free_address

CHART = Path(__file__).parents[2] / "charts" / "embank"
_GROUPS = {
    "statefulsets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "cronjobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "customresourcedefinitions": "apis/apiextensions.k8s.io/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
    "podmonitors": "apis/monitoring.coreos.com/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
}


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH; conda-forge has kubernetes-helm and kubernetes-server"
    return found


def helm(folder, *arguments, values=None):
    """Knows no cluster but that of `folder`/kubeconfig, if there is one."""
    given = [] if values is None else ["--values=-"]
    return subprocess.run(
        [program("helm"), *arguments, *given],
        input=json.dumps(values),
        env={"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")},
        capture_output=True,
        text=True,
    )


def self_signed(folder, addresses):
    """Makes a certificate that is its own authority, and returns the files of a TLS Secret."""
    folder.mkdir()
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", "subjectAltName=" + ",".join(f"IP:{one}" for one in addresses)),
            *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
        ],
        check=True,
        capture_output=True,
    )
    shutil.copy(folder / "tls.crt", folder / "ca.crt")
    return {path.name: path.read_text() for path in folder.iterdir()}


class ControlPlane(contextlib.ExitStack):
    """Leaving its `with` block kills all of it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.address = free_address()
        self._token = secrets.token_hex()
        self._tls = folder / "tls"
        self._processes = {}
        self_signed(self._tls, ["127.0.0.1"])
        trust = ssl.create_default_context(cafile=self._tls / "ca.crt")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )

    def start(self):
        etcd = Etcd(self.folder / "etcd")
        etcd.start()
        self.callback(etcd.kill)
        (self.folder / "users").write_text(f"{self._token},test,test,system:masters\n")
        self._write_kubeconfig()
        self._run(
            "kube-apiserver",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.address.split(':')[1]}",
            "--endpoint-reconciler-type=none",
            f"--etcd-servers=http://{etcd.address}",
            f"--tls-cert-file={self._tls}/tls.crt",
            f"--tls-private-key-file={self._tls}/tls.key",
            f"--token-auth-file={self.folder}/users",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--service-account-issuer=https://{self.address}",
            f"--service-account-key-file={self._tls}/tls.crt",
            f"--service-account-signing-key-file={self._tls}/tls.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
            "--feature-gates=PodTopologyLabelsAdmission=true",
            "--profiling=false",
        )
        while not self._answers():
            time.sleep(0.1)
        self._run(
            "kube-controller-manager",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            f"--kubeconfig={self.folder}/kubeconfig",
            "--leader-elect=false",
            f"--root-ca-file={self._tls}/ca.crt",
            "--controllers=statefulset,job,garbagecollector,root-ca-cert-publisher",
        )

    def call(self, method, kind, name="", namespace=None, body=None):
        """Returns the answer, or None if there is no such object or it has changed meanwhile."""
        parts = [_GROUPS.get(kind, "api/v1"), namespace and f"namespaces/{namespace}", kind, name]
        form = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"https://{self.address}/{'/'.join(filter(None, parts))}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{form}"},
            method=method,
        )
        try:
            with self._opener.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            answer = error.read().decode()
            if error.code == 404 or (error.code == 409 and '"Conflict"' in answer):
                return None
            raise OSError(f"{method} {request.selector}: {answer}") from None

    def _answers(self):
        log = self.folder / "kube-apiserver.log"
        assert self._processes["kube-apiserver"].poll() is None, log.read_text()[-4000:]
        with contextlib.suppress(OSError):
            return self.call("GET", "services", "kubernetes", "default") is not None
        return False

    def _write_kubeconfig(self):
        cluster = {
            "server": f"https://{self.address}",
            "certificate-authority": f"{self._tls}/ca.crt",
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self.folder / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))

    def _run(self, name, *flags):
        with (self.folder / f"{name}.log").open("wb") as log:
            process = self._processes[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", program(name), *flags],
                env={"PATH": os.defpath},
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
