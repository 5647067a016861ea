"""The status page of real servers, as headless Chromium shows it."""

import contextlib
import http.client
import itertools
import json
import os
import subprocess

import numpy as np
import pytest

import embank
from founder import waiting_founder
from local_cluster import LocalCluster
from support import counter, eventually, http_get, increment

MARKUP = "</td><script>document.title='x'</script><img src=x> \"'&amp; $0 %s"
IDS = np.arange(1500)

pytestmark = pytest.mark.timeout(180)


class Browser:
    """One tab, driven through the DevTools protocol on a pipe. It can resolve no host's name."""

    def __init__(self, profile):
        command = [
            *("chromium", "--headless", "--remote-debugging-pipe", f"--user-data-dir={profile}"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *("--disable-crash-reporter", "--disable-extensions", "--disable-gpu"),
            *("--no-first-run", "--disable-pings", "--no-proxy-server"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            "about:blank",
        ]
        # The protocol is on descriptors 3 and 4, and Chromium ends when they close.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._numbers = itertools.count()
        self._unread = b""
        self._events = []
        self._tab = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.communicate()

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "chromium has ended, or is not installed"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def call(self, method, **parameters):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": parameters, **self._tab}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != number:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def events(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def visit(self, address, width=1280):
        """Loads the page, which must ask for nothing else, fit, and draw no complaint."""
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self._events.clear()
        self.call("Page.navigate", url=f"http://{address}/")
        while not self.events("Page.loadEventFired"):
            self._receive()
        # The page would reload itself in the middle of a test.
        self.call("Page.stopLoading")
        assert self.evaluate("document.documentElement.scrollWidth <= innerWidth")
        requests = {event["request"]["url"] for event in self.events("Network.requestWillBeSent")}
        assert requests == {f"http://{address}/"}
        assert self.events("Log.entryAdded") == []
        return self

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map(element => element.textContent)")

    @property
    def verdict(self):
        return self.texts("#verdict h2")[0]

    @property
    def tone(self):
        return self.evaluate("getComputedStyle(document.querySelector('#verdict h2')).color")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as started:
        yield started


def await_verdict(browser, server, verdict):
    eventually(lambda: f"<h2>{verdict}</h2>" in http_get(server, "/")[1])
    eventually(lambda: browser.visit(server.metrics_address).verdict == verdict)


def test_one_drive_shows_its_tables_shards_checkpoints_and_throughput(browser, tmp_path):
    with embank.serve(tmp_path, shards=3) as server, embank.connect(server.address) as client:
        assert browser.visit(server.metrics_address).verdict == "Healthy"
        assert browser.texts("#tables .card") == ["There are no tables yet."]
        table = counter(client, "users", dim=4)
        increment(table, IDS)
        for number in range(7):
            client.checkpoint(f"step-{number}")

        def shows_lookups():
            table.lookup(IDS)
            browser.visit(server.metrics_address)
            is_drawn = browser.texts("#throughput polyline") != []
            return is_drawn and browser.texts("#throughput .figure")[0] != "0/s"

        eventually(shows_lookups)
        assert browser.texts("#throughput .figure")[-1] == "0/s"
        assert browser.texts("#tables td")[:6] == ["default", "users", "sgd", "", "4", "1,500"]
        assert browser.texts("#checkpoints .name") == [f"step-{n}" for n in (6, 5, 4, 3, 2)]
        assert browser.texts("#checkpoints td")[-1] == "and 2 older checkpoints"
        assert browser.texts("#drives h3") == [f"{tmp_path}/drive", f"{tmp_path}/work"]
        assert sum(map(int, browser.texts("#shards .shard small"))) == len(IDS)


def test_names_like_markup_stay_text_and_fit_a_narrow_screen(browser, tmp_path):
    folder = tmp_path / "<b title='x'>&lt;"
    with embank.serve(folder) as server, embank.connect(server.address) as client:
        for name in (MARKUP, "w" * 255):
            counter(client, name)
        browser.visit(server.metrics_address, width=360)
        assert browser.texts("#tables .name") == [MARKUP, "w" * 255]
        assert browser.texts("#drives h3")[0] == f"{folder}/drive"
        assert browser.texts("script, img, b") == []


def test_the_page_only_reads_and_its_policy_stops_scripts(browser, tmp_path):
    with embank.serve(tmp_path) as server:
        with contextlib.closing(http.client.HTTPConnection(server.metrics_address)) as connection:
            connection.request("POST", "/")
            assert connection.getresponse().status == 405
        browser.visit(server.metrics_address)
        assert browser.texts("form, input, button") == []
        browser.evaluate(
            "document.body.append(Object.assign(document.createElement('script'),"
            " {textContent: 'document.title = 1'}))"
        )
        assert browser.evaluate("document.title") == "Healthy · Embank"


def test_lost_drives_show_until_they_are_healed(browser, tmp_path):
    drives = [tmp_path / f"drive{number}" for number in range(6)]
    with (
        embank.serve(tmp_path / "data", drives=drives, shards=2) as server,
        embank.connect(server.address) as client,
    ):
        increment(counter(client), IDS)
        tones = set()
        for lost, verdict in enumerate(["Healthy", "Degraded", "At risk"]):
            if lost > 0:
                drives[lost - 1].rename(tmp_path / f"gone{lost}")
            await_verdict(browser, server, verdict)
            states = ["missing"] * lost + ["ok"] * (6 - lost)
            assert browser.texts("#drives .state") == [*states, "working copies"]
            assert browser.texts("#summary .figure")[0] == f"{2 - lost} of 2"
            tones.add(browser.tone)
        assert len(tones) == 3
        assert str(drives[0]) in browser.texts("#verdict li")[0]
        for drive in drives[:2]:
            drive.mkdir()
        await_verdict(browser, server, "Healthy")


def test_a_cluster_shows_who_has_which_shard_as_servers_and_etcd_fail(browser, tmp_path):
    with LocalCluster(tmp_path, 3, ["--shards=6", "--lease=2"]) as cluster:
        with embank.connect(cluster.address) as client:
            increment(counter(client), IDS)
        server = cluster.servers["s0"]
        await_verdict(browser, server, "Healthy")
        assert browser.texts("h1 small") == ["cluster embank, seen from s0"]
        assert browser.texts("#servers .state") == ["up"] * 3
        assert sorted(browser.texts("#servers .shard")) == list("012345")
        assert browser.texts("#tables td")[5] == "1,500"

        cluster.servers["s2"].kill()
        await_verdict(browser, server, "At risk")
        assert browser.texts("#servers .state") == ["up", "up", "down"]
        assert len(browser.texts("#servers .card:not(.bad) .shard")) == 6

        cluster.servers["s1"].kill()
        await_verdict(browser, server, "Failing")
        assert browser.texts("#servers h3")[-1] == "No owner"
        assert browser.texts("#servers .shard.bad") != []
        assert "too low" in browser.texts("#tables h2")[0]

        cluster.etcd[0].kill()
        await_verdict(browser, server, "Not serving")


def test_a_server_that_is_not_ready_yet_says_so(browser, tmp_path):
    with waiting_founder(tmp_path) as server:
        assert browser.visit(server.metrics_address).verdict == "Recovering"
        assert browser.texts("#summary small") == ["Time since the start", "Memory"]
        assert http_get(server, "/settledz") == (503, "recovering\n")
