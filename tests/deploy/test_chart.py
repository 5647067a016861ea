"""The Helm chart, installed.

helm installs the chart into a real API server, Kubernetes's controllers make and replace its pods,
and `PodRunner` runs those as real servers. No image is built, and no container is started.
"""

import contextlib
import http.server
import json
import re
import shutil
import subprocess
import threading
import time
import urllib.parse

import numpy as np
import pytest

import embank
from chart_values import AWKWARD, EVERYTHING, OPEN
from control_plane import CHART, ControlPlane, self_signed
from local_cluster import Etcd
from release import Release
from support import counter, increment, run

IDS = np.arange(500)
ADMIN = "token-of-the-administrator"
HASTY = {"lease": 2, "rebuild-after": 0.5, "shards": 4}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.start()
        # The Prometheus Operator's kinds, without its schemas.
        for kind in "ServiceMonitor", "PodMonitor", "PrometheusRule":
            schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            version = {"name": "v1", "served": True, "storage": True}
            definition = {
                "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
                },
            }
            plane.call("POST", "customresourcedefinitions", body=definition)
        yield plane


@pytest.fixture
def release(plane, tmp_path):
    # All digits, which YAML would take for a number.
    release = Release(plane, str(len(plane.call("GET", "namespaces")["items"])), tmp_path)
    with release.pods:
        yield release


def servers(count):
    return [f"embank-{number}" for number in range(count)]


def assert_counts(client, count):
    assert (client.table("t").lookup(IDS) == count).all()


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"servers": 6, "parity": 2, "networkPolicy": {"monitors": []}},
        {"servers": 3, "parity": 1, "spread": {"nodes": "preferred", "zones": "required"}, **OPEN},
    ],
    ids=["single", "cluster", "open"],
)
def test_the_api_server_accepts_every_object(release, mode):
    # No such priority class exists, so no pod is made.
    release.helm("install", {**EVERYTHING, **mode}, "--no-hooks")

    pod = release.get("statefulsets", "embank")["spec"]["template"]
    assert pod["metadata"]["annotations"] == {"note": AWKWARD}
    assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert ("--insecure" in pod["spec"]["containers"][0]["args"]) == ("insecure" in mode)
    budget = release.get("poddisruptionbudgets", "embank")
    assert (budget and budget["spec"]["maxUnavailable"]) == (1 if "servers" in mode else None)
    for policy in release.get("networkpolicies")["items"]:
        assert all(rule["from"] for rule in policy["spec"].get("ingress", []))

    monitored = release.get("servicemonitors", "embank")["spec"]["selector"]["matchLabels"]
    [service] = [
        service["spec"]
        for service in release.get("services")["items"]
        if monitored.items() <= service["metadata"]["labels"].items()
    ]
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    assert "metrics" in [port["name"] for port in service["ports"]]
    groups = release.get("prometheusrules", "embank")["spec"]["groups"]
    assert [rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule] == (
        re.findall(r"- alert: (\w+)", (CHART / "files/alerts.yaml").read_text())
    )
    dashboard = release.get("configmaps", "embank-dashboard")["data"]["embank.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()


@pytest.mark.parametrize(
    ("installed", "refused", "taken"),
    [
        ({}, [({"servers": 3}, "a single server and a cluster")], []),
        (
            {"servers": 6, "parity": 2},
            [
                ({"servers": 1, "parity": 1}, "a single server and a cluster"),
                ({"servers": 4}, "lower it by one"),
                ({"parity": 1}, "has --parity=2"),
                ({"etcd": {"cluster": "other"}}, "has --cluster=embank."),
                ({"etcd": {"members": 1}}, "was installed with 3"),
            ],
            [{"servers": 5}, {"servers": 8}],
        ),
    ],
    ids=["single", "cluster"],
)
def test_an_upgrade_that_the_store_cannot_follow_is_refused(release, installed, refused, taken):
    # No such priority class exists, so no pod is made.
    values = {"priorityClassName": "high", **OPEN, **installed}
    release.helm("install", values, "--no-hooks")
    for change, complaint in refused:
        assert complaint in release.helm("upgrade", values | change, succeeds=False)
    for change in taken:
        release.helm("upgrade", values | change)
    # There is no store to follow while an installation is unfinished.
    release.create("configmaps", "embank-new-store")
    release.helm("upgrade", values | refused[0][0], "--no-hooks")


def test_a_single_server_is_backed_up_and_never_takes_a_blank_volume(release, tmp_path):
    tls = self_signed(tmp_path / "own", [release.pods.host_of("embank-0")])
    release.create("secrets", "own-tls", stringData=tls)
    release.create("secrets", "own-tokens", stringData={"tokens": ADMIN})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name in "near", "far":
        release.create("persistentvolumeclaims", name, spec=claim)
    backup = {"claims": ["near", "far"], "namespaces": ["default", "other"], "keep": 1}
    values = {
        "resources": {"limits": {"memory": "1Gi"}},
        "settings": {"shards": 2, "scrub-interval": 10_000_000, "accept-lost-tail": False},
        "tokens": {"secret": "own-tokens"},
        "tls": {"secret": "own-tls", "clientCertificates": True},
        "backup": {"enabled": True, "keepCopies": 1, **backup},
    }
    release.helm("install", values)
    assert release.get("configmaps", "embank-new-store") is None
    assert release.metric("embank-0", "embank_memory_budget_bytes") == 814 * 2**20

    def connect(namespace="default"):
        files = {"tls_ca": "ca.crt", "tls_cert": "tls.crt", "tls_key": "tls.key"}
        paths = {option: tmp_path / "own" / name for option, name in files.items()}
        return embank.connect(
            release.address("embank-0"), namespace=namespace, token=ADMIN, **paths
        )

    def copies_of(namespace):
        folders = [release.pods.volume_of(one) / "embank" / namespace for one in backup["claims"]]
        listed = run("checkpoint", "list", "--json", "--from", *folders)
        return [(one["name"], one["rows"]) for one in json.loads(listed.stdout)["checkpoints"]]

    with connect() as client, connect("other") as other:
        increment(counter(client), IDS)
        increment(counter(other), IDS[:7])
        client.checkpoint("by-hand")
        client.checkpoint("scheduled-earlier")
        assert release.back_up("first")
        increment(counter(client), IDS + 100)
        assert release.back_up("second")
        by_hand, newest = [checkpoint.name for checkpoint in client.checkpoints()]
        assert by_hand == "by-hand"
        assert copies_of("default") == [(newest, "600")]
        assert [rows for _, rows in copies_of("other")] == ["7"]

    release.crash("embank-0")
    release.await_ready("embank-0")
    with connect() as client:
        assert client.table("t").size() == 600

    refusal = "--create is never"
    release.lose_volumes("embank-0")
    release.await_log("embank-0", refusal)
    # Nor does an installation that finds the claim make a store.
    release.helm("uninstall")
    release.pods.wait_until(lambda: release.get("pods", "embank-0") is None)
    refusals = release.pods.log_of("embank-0").count(refusal)
    release.helm("install", values)
    release.await_log("embank-0", refusal, refusals + 1)
    assert not list(release.pods.volume_of("data-embank-0").iterdir())

    # Only a permit does, which the next upgrade takes away.
    release.create("configmaps", "embank-new-store", data={"EMBANK_SERVE_CREATE": "if-missing"})
    release.helm("upgrade", values)
    assert release.get("configmaps", "embank-new-store") is None
    # The empty store's backup must not push the copies out.
    assert not release.back_up("third")
    assert copies_of("default") == [(newest, "600")]


@contextlib.contextmanager
def refusing_bucket():
    """Yields its URL, and a list that gets the target and the signature of each request."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def refuse(self):
            requests.append((urllib.parse.unquote(self.path), self.headers["Authorization"]))
            self.send_error(403)

        do_GET = do_HEAD = do_PUT = refuse

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_a_refused_copy_fails_the_backup_after_trying_each_namespace(release):
    prefix = AWKWARD.replace("\n", "")
    backup = {"buckets": [f"s3://bucket/{prefix}/"], "s3Secret": "s3", "namespaces": ["a", "b"]}
    with refusing_bucket() as (url, requests):
        keys = {"AWS_ACCESS_KEY_ID": "the-key", "AWS_SECRET_ACCESS_KEY": "secret"}
        release.create("secrets", "s3", stringData={"AWS_ENDPOINT_URL": url, **keys})
        release.helm("install", {**OPEN, "backup": {"enabled": True, **backup}})
        for namespace in backup["namespaces"]:
            with embank.connect(release.address("embank-0"), namespace=namespace) as client:
                increment(counter(client), IDS)
        assert not release.back_up("refused")
    for namespace in backup["namespaces"]:
        assert any(f"{prefix}/{namespace}/" in target for target, _ in requests), requests
    assert all("Credential=the-key/" in signature for _, signature in requests)


def test_upgrades_keep_the_margin_and_go_on_around_a_dead_server(release, tmp_path):
    names = servers(4)
    members = [release.pods.host_of(f"embank-etcd-{number}") for number in range(3)]
    # Connections within 127.0.0.0/8 come from 127.0.0.1, and etcd checks where its peers' do.
    tls = self_signed(tmp_path / "own", [*members, "127.0.0.1"])
    release.create("secrets", "own-etcd", stringData=tls)
    values = {
        "servers": 4,
        "settings": HASTY,
        "tls": {"extraHosts": [release.pods.host_of(name) for name in names]},
        "etcd": {"tlsSecret": "own-etcd"},
    }
    release.helm("install", values)
    release.await_ready(*names)
    secrets = {
        name: release.get("secrets", name)["data"] for name in ("embank-tokens", "embank-tls")
    }
    tokens = release.pods.files_of("embank-tokens")
    authority = release.pods.files_of("embank-tls") / "ca.crt"
    stops = []

    def note_stop(name):
        flags = [f"--token-file={tokens}/read", f"--tls-ca={authority}"]
        answer = run("status", "--json", f"--server={release.address(name)}", *flags)
        status = json.loads(answer.stdout)
        listed = status["cluster"]["servers"]
        up = {one["name"]: one["zone"] for one in listed if one["state"] == "up"}
        stops.append((name, status["redundancy"]["losses_survived"], up))

    def count_looks():
        return release.metric("embank-3", "embank_calls_total", method="GetStatus")

    release.pods.before_sigterm = note_stop
    address = release.address(*names)
    with embank.connect(address, token_file=tokens / "write", tls_ca=authority) as client:
        increment(counter(client), IDS)

        # With two servers gone the margin cannot come back, and Kubernetes begins all the same.
        release.pods.dead |= {"embank-0", "embank-1"}
        release.helm("upgrade", {**values, "podAnnotations": {"revision": "2"}})
        looks = count_looks()
        release.pods.wait_until(lambda: stops or count_looks() >= looks + 2)
        assert "deletionTimestamp" in release.get("pods", "embank-3")["metadata"]
        assert not stops

        # One returns, the cluster heals around the other, and the upgrade goes on up to that one.
        release.pods.dead.remove("embank-0")
        updates = 1
        while len(stops) < 2:
            increment(client.table("t"), IDS)
            updates += 1
            time.sleep(0.1)
        release.await_ready("embank-3", "embank-2")
        alive = {name: f"zone-of-{name}" for name in names if name != "embank-1"}
        assert stops == [("embank-3", 1, alive), ("embank-2", 1, alive)]

        # A cold start, still without the dead server. Then that one gets a blank volume.
        release.crash(*alive)
        release.await_ready(*alive)
        release.lose_volumes("embank-1")
        release.pods.dead.clear()
        release.await_ready(*names)
        assert_counts(client, updates)
    assert secrets == {name: release.get("secrets", name)["data"] for name in secrets}


def test_an_upgrade_from_format_1_replaces_all_servers_at_once_and_only_once(release, tmp_path):
    # The chart of 0.1.0 gives its pods no format.
    earlier = shutil.copytree(CHART, tmp_path / "earlier")
    template = earlier / "templates/servers.yaml"
    template.write_text(re.sub(r" *embank-format: .*\n", "", template.read_text()))
    names = servers(3)
    graceful_stops = []
    release.pods.before_sigterm = graceful_stops.append

    def uids(kind):
        return {one["metadata"]["uid"] for one in release.get(kind)["items"]}

    def hold_deletion(*finalizers):
        patch = {"metadata": {"finalizers": finalizers}}
        release.plane.call("PATCH", "pods", "embank-3", release.namespace, patch)

    etcd = Etcd(tmp_path / "etcd")
    etcd.start()
    try:
        values = {"servers": 3, "settings": HASTY, "etcd": {"endpoints": [etcd.address]}, **OPEN}
        release.helm("install", values, chart=earlier)
        with embank.connect(release.address(*names)) as client:
            increment(counter(client), IDS)
            # Its servers leave no such key, and a later server waits until they have all stopped.
            notice = f"/embank/embank.{release.namespace}/catalog/distrust"
            command = ["etcdctl", f"--endpoints={etcd.address}", "del", notice]
            assert subprocess.check_output(command, text=True).strip() == "1"

            release.pods.dead.add("embank-3")
            spec = release.get("pods", "embank-2")["spec"]
            release.create("pods", "embank-3", spec=spec)
            hold_deletion("embank.test/dead-node")
            release.crash("embank-3")
            assert "embank-3 is being deleted" in release.helm("upgrade", values, succeeds=False)
            hold_deletion()

            old_pods, claims = uids("pods"), uids("persistentvolumeclaims")
            release.helm("upgrade", values, "--wait")
            release.await_ready(*names)
            assert not old_pods & uids("pods")
            assert not graceful_stops
            assert uids("persistentvolumeclaims") == claims
            assert not uids("roles") | uids("serviceaccounts")
            assert_counts(client, 1)

        statefulsets = uids("statefulsets")
        release.helm("upgrade", {**values, "podAnnotations": {"revision": "3"}})
        release.pods.wait_until(lambda: graceful_stops)
        assert graceful_stops == ["embank-2"]
        assert uids("statefulsets") == statefulsets
    finally:
        etcd.kill()


def test_a_cluster_outlives_its_etcd_and_is_never_founded_again(release, tmp_path):
    names = servers(3)
    address = release.address(*names)
    etcd = Etcd(tmp_path / "etcd")

    def lose_etcd():
        etcd.kill()
        shutil.rmtree(etcd.folder)
        etcd.start()

    etcd.start()
    try:
        values = {"servers": 3, "settings": HASTY, "etcd": {"endpoints": [etcd.address]}, **OPEN}
        release.helm("install", values)
        with embank.connect(address) as client:
            increment(counter(client), IDS)
            lose_etcd()
            release.helm("upgrade", {**values, "settings": {**HASTY, "recover-etcd": True}})
            release.crash(*names)
            release.await_ready(*names)
            assert_counts(client, 1)

        release.pods.dead |= set(names)
        release.helm("rollback")  # To the revision that has founded it.
        release.lose_volumes(*names)
        release.pods.dead.clear()
        status = ["status", f"--server={address}"]
        release.pods.wait_until(lambda: "3 of them with their disks" in run(*status).stdout)
        with embank.connect(address, timeout=0.5) as client, pytest.raises(embank.Unavailable):
            client.table("t").lookup(IDS)

        release.pods.dead |= set(names)
        release.lose_volumes(*names)
        lose_etcd()
        release.pods.dead.clear()
        for name in names:
            release.await_log(name, "and --create is never")
    finally:
        etcd.kill()
