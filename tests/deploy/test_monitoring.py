"""The metrics, alerts and dashboard in a real Prometheus."""

import contextlib
import json
import math
import re
import shutil
import subprocess
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import embank
from damaged_store import with_a_rotten_file
from local_cluster import LocalCluster, free_address
from support import ask, counter, eventually, following, http_get, increment, metric

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "charts/embank/files/alerts.yaml"
DASHBOARD = json.loads((ROOT / "charts/embank/files/dashboard.json").read_text())
MANUAL = (ROOT / "docs/monitoring.md").read_text()
RULE_TESTS = Path(__file__).with_name("alerts_test.yaml")
ODD_NAME = 'a "quoted\\" },x="\\n naïve\\'
IDS = np.arange(2000)

pytestmark = pytest.mark.timeout(180)


def test_cold_reads_and_disks_are_measured(tmp_path):
    with (
        embank.serve(tmp_path, shards=1, memory="16MiB") as server,
        embank.connect(server.address) as client,
    ):
        table = counter(client, dim=64)
        # The cache is not filled after a restart if the rows do not all fit.
        increment(table, np.arange(60_000))
        server.restart()
        table.lookup(np.arange(2 * len(IDS)) - len(IDS))
        assert metric(server, "embank_rocksdb_keys_read_total") == 2 * len(IDS)
        assert metric(server, "embank_rocksdb_keys_found_total") == len(IDS)
        assert metric(server, "embank_rocksdb_block_cache_misses_total", kind="data") > 0
        assert metric(server, "embank_rocksdb_file_read_bytes_total") >= len(IDS) * 64 * 4
        size = shutil.disk_usage(tmp_path).total
        for folder in (f"{tmp_path}/work", f"{tmp_path}/drive"):
            assert metric(server, "embank_disk_size_bytes", folder=folder) == size
            assert 0 < metric(server, "embank_disk_free_bytes", folder=folder) <= size


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


class Prometheus:
    """Scrapes only the servers of `jobs`, which are labelled as a ServiceMonitor would."""

    def __init__(self, folder, jobs):
        self.metrics_address = free_address()
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [
                {
                    "job_name": job,
                    "honor_labels": True,
                    "static_configs": [
                        {
                            "targets": [server.metrics_address for server in servers],
                            "labels": {"namespace": "of-kubernetes"},
                        }
                    ],
                }
                for job, servers in jobs.items()
            ],
        }
        (folder / "prometheus.yaml").write_text(json.dumps(settings))
        self._process = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig=KILL", "prometheus", "--log.level=warn"),
                f"--config.file={folder}/prometheus.yaml",
                f"--storage.tsdb.path={folder}/series",
                f"--web.listen-address={self.metrics_address}",
            ]
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def is_ready(self):
        assert self._process.poll() is None, "prometheus has ended, or is not installed"
        with contextlib.suppress(OSError):
            return http_get(self, "/-/ready")[0] == 200
        return False

    def ask(self, path, **parameters):
        status, body = http_get(self, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.ask("query", query=query)["result"]]

    def alerts(self):
        return {
            (a["labels"]["alertname"], a["labels"]["job"]) for a in self.ask("alerts")["alerts"]
        }


def train(table, stop):
    while not stop.wait(0.02):
        table.lookup(IDS)
        increment(table, IDS)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A single server and a cluster under load, each scraped at least thrice."""
    folder = tmp_path_factory.mktemp("watched")
    with contextlib.ExitStack() as stack:
        single = stack.enter_context(embank.serve(folder / "single", shards=2))
        cluster = stack.enter_context(LocalCluster(folder, 3, ["--shards=3"]))
        jobs = {"single": [single], "cluster": list(cluster.servers.values())}
        prometheus = stack.enter_context(contextlib.closing(Prometheus(folder, jobs)))
        pool = stack.enter_context(ThreadPoolExecutor(len(jobs)))
        stop, tables, trainers = threading.Event(), {}, []
        stack.callback(stop.set)
        for job, servers in jobs.items():
            client = stack.enter_context(embank.connect(servers[0].address, namespace="ads"))
            tables[job] = counter(client, ODD_NAME, dim=8)
            increment(tables[job], IDS)
            client.checkpoint("first")
            trainers.append(pool.submit(train, tables[job], stop))
        eventually(prometheus.is_ready)
        eventually(lambda: len(prometheus.values("count_over_time(embank_ready[5m]) >= 3")) == 4)
        yield prometheus, jobs, tables
        stop.set()
        for trainer in trainers:
            trainer.result()


def test_the_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", RULE_TESTS)


def test_every_alert_is_tested_and_has_a_runbook_entry():
    rules = ALERTS.read_text()
    names = re.findall(r"- alert: (\w+)", rules)
    assert len(names) > 10
    assert re.findall(r"^### (Embank\w+)$", MANUAL, re.MULTILINE) == names
    assert re.findall(r"runbook: docs/monitoring.md#(\w+)", rules) == [n.lower() for n in names]
    assert set(re.findall(r"alertname: (\w+)", RULE_TESTS.read_text())) == set(names)


def test_the_metrics_follow_the_conventions_and_are_those_of_the_manual(watched, tmp_path):
    _, jobs, _ = watched
    scrapes = [http_get(servers[0], "/metrics")[1] for servers in jobs.values()]
    with with_a_rotten_file(tmp_path) as (damaged, _):
        ask(damaged, "heal")
        eventually(lambda: metric(damaged, "embank_lost_files") == 1)
        scrapes.append(http_get(damaged, "/metrics")[1])
    with (
        embank.serve(tmp_path / "serving") as serving,
        following(jobs["single"][0], serving, "--namespace=ads") as follower,
    ):
        eventually(lambda: metric(follower, "embank_follow_rows_total"))
        scrapes.append(http_get(follower, "/metrics")[1])
    served = set()
    for text in scrapes:
        promtool("check", "metrics", input=text)
        served.update(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert served == set(re.findall(r"^\| `((?:embank|process)_\w+)` \|", MANUAL, re.MULTILINE))
    used = re.findall(r"\bembank_\w+", ALERTS.read_text())
    assert {name.removesuffix("_bucket") for name in used} <= served


@pytest.mark.parametrize("job", ["single", "cluster"])
def test_an_odd_name_and_our_namespace_reach_prometheus_unchanged(watched, job):
    prometheus, _, _ = watched
    query = f'sum without (instance) (embank_table_rows{{job="{job}"}})'
    [series] = prometheus.ask("query", query=query)["result"]
    assert series["metric"] == {"job": job, "namespace": "ads", "table": ODD_NAME}
    assert series["value"][1] == str(len(IDS))


def reject_a_gradient(prometheus, job, table):
    with pytest.raises(embank.InvalidArgument):
        table.update([1], np.full((1, table.dim), np.nan, np.float32))
    eventually(lambda: ("EmbankGradientsRejected", job) in prometheus.alerts())


@pytest.mark.parametrize("job", ["single", "cluster"])
def test_one_bad_gradient_alerts_and_every_query_of_the_dashboard_has_data(watched, job):
    prometheus, _, tables = watched
    assert ("EmbankGradientsRejected", job) not in prometheus.alerts()
    reject_a_gradient(prometheus, job, tables[job])
    variables = {"job": job, "server": ".*", "space": "ads", "__rate_interval": "5m"}

    def filled(query):
        return re.sub(r"\$(\w+)", lambda match: variables[match[1]], query)

    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices[label] = prometheus.ask(f"label/{label}/values", **{"match[]": filled(series)})
    assert choices["job"] == ["cluster", "single"]
    assert choices["namespace"] == ["ads"]
    assert len(choices["instance"]) == (3 if job == "cluster" else 1)

    queries = [(p["title"], t["expr"]) for p in DASHBOARD["panels"] for t in p.get("targets", [])]
    assert len(queries) > 30
    empty = [
        title
        for title, query in queries
        if not any(map(math.isfinite, prometheus.values(filled(query))))
    ]
    assert empty == ([] if job == "cluster" else ["Servers", "Pieces from peers"])


# Last, since it leaves the cluster damaged.
def test_a_killed_server_sets_off_the_alerts_about_it(watched):
    prometheus, jobs, _ = watched
    jobs["cluster"][-1].kill()
    names = ["EmbankServerDown", "EmbankDriveLeftOut", "EmbankRedundancyLost"]
    eventually(lambda: {(name, "cluster") for name in names} <= prometheus.alerts())
    assert not {(name, "single") for name in names} & prometheus.alerts()
    groups = prometheus.ask("rules")["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
