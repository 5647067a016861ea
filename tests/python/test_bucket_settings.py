"""Each location of a copy has its own region, endpoint and credentials.

The buckets and the issuers of credentials are simulated, on loopback.
"""

import base64
import contextlib
import http.server
import json
import os
import subprocess
import threading
import types
import urllib.parse

import pytest

from s3_simulator import simulated_bucket
from support import counter, run

LATER = "2999-01-01T00:00:00Z"
AMAZON_KEY = {"AccessKeyId": "lent", "SecretAccessKey": "hush", "Expiration": LATER}


@pytest.fixture
def issuer():
    """Gives every request its `status` and `answer`, and keeps each in `asked`."""
    state = types.SimpleNamespace(status=200, answer="", asked=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            form = dict(urllib.parse.parse_qsl(body))
            state.asked.append(types.SimpleNamespace(path=self.path, headers=self.headers, **form))
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.answer.encode())

        do_GET = do_POST = serve

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        state.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


@pytest.fixture
def buckets():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(simulated_bucket()) for _ in range(2)]


@pytest.fixture
def embank_with(issuer):
    """Runs the command with no variables but these, by which every issuer is the simulated one."""
    base = {
        "PATH": os.environ["PATH"],
        "EMBANK_S3_RETRY_SECONDS": "0",
        "GCE_METADATA_HOST": issuer.host,
        "AWS_ENDPOINT_URL_STS": f"http://{issuer.host}/sts",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{issuer.host}/agent",
    }
    return lambda *arguments, **variables: run("checkpoint", *arguments, env=base | variables)


def location(service, bucket, query=""):
    return f"{service}://bucket/p?endpoint={bucket.environment['AWS_ENDPOINT_URL']}&{query}"


def key(name):
    return {f"{name}_ACCESS_KEY_ID": name.lower(), f"{name}_SECRET_ACCESS_KEY": "hush"}


def signers(bucket):
    """The key and the region of each signature."""
    return {tuple(line.split("=")[1].split("/")[:3:2]) for line in bucket.authorizations}


def test_each_location_has_its_own_settings(buckets, embank_with, issuer, client, command):
    counter(client).update([1], [[1]])
    client.checkpoint("one")
    places = [location("s3", buckets[0], "region=eu-west-1&key=NEAR"), location("gs", buckets[1])]
    variables = key("NEAR") | key("GCS") | key("AWS") | {"AWS_REGION": "us-west-2"}
    copied = embank_with("copy", "one", *command.flags, "--to", *places, **variables)
    assert copied.returncode == 0, copied.stderr
    assert list(map(signers, buckets)) == [{("near", "eu-west-1")}, {("gcs", "auto")}]
    for place in places:
        assert "one" in embank_with("list", "--from", place, **variables).stdout
    twice = [places[0], location("gs", buckets[0])]
    assert "given twice" in embank_with("list", "--from", *twice, **variables).stderr
    assert issuer.asked == []


def test_wrong_settings_send_no_request(buckets, embank_with, issuer):
    for service, query, words in [
        ("s3", "", "AWS_ACCESS_KEY_ID is not set"),
        ("gs", "", "GOOGLE_APPLICATION_CREDENTIALS, or add ?identity=workload"),
        ("gs", "key=FAR", "FAR_ACCESS_KEY_ID is not set"),
        ("s3", "identity=workload", "there is no workload identity"),
        ("s3", "secret=hush", "its setting 'secret'"),
        ("s3", "key=hush/+", "its setting 'key'"),
        ("gs", "identity=me", "its setting 'identity'"),
        ("gs", "key=FAR&identity=workload", "its setting 'identity'"),
    ]:
        said = embank_with("list", "--from", location(service, buckets[0], query)).stderr
        assert (words in said, "hush" in said) == (True, False), said
    assert (issuer.asked, buckets[0].authorizations) == ([], [])


def test_a_pods_identity_at_amazon(buckets, embank_with, issuer, tmp_path):
    (token := tmp_path / "token").write_text("proof+/=\n")
    listing = ["list", "--from", location("s3", buckets[0], "identity=workload")]
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in AMAZON_KEY.items())
    issuer.answer = f"<Response><Result><Credentials>{fields}</Credentials></Result></Response>"
    role = {"AWS_ROLE_ARN": "arn:role/r", "AWS_WEB_IDENTITY_TOKEN_FILE": str(token)}
    assert embank_with(*listing, **role, **key("AWS")).returncode == 0
    issuer.answer = json.dumps(AMAZON_KEY)
    assert embank_with(*listing, AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=str(token)).returncode == 0
    sts, agent = issuer.asked
    assert (sts.path, sts.RoleArn, sts.WebIdentityToken) == ("/sts", "arn:role/r", "proof+/=")
    assert (agent.path, agent.headers["authorization"]) == ("/agent", "proof+/=")
    assert signers(buckets[0]) == {("lent", "us-east-1")}

    for issuer.status, verdict in [(403, "refused"), (503, "unreachable"), (200, "refused")]:
        issuer.answer = "<ErrorResponse><Error><Message>proof</Message></Error></ErrorResponse>"
        report = json.loads(embank_with(*listing, "--json", **role).stdout)
        assert (report["verdict"], "AWS_ROLE_ARN" in report["error"]) == (verdict, True)
        assert "proof" not in report["error"]


@pytest.mark.parametrize("seconds", [3600, 0])
def test_a_pods_identity_at_google_is_kept_until_it_expires(
    seconds, buckets, embank_with, issuer, client, command
):
    counter(client)
    client.checkpoint("one")
    issuer.answer = json.dumps({"access_token": "lent", "expires_in": seconds})
    place = location("gs", buckets[0], "identity=workload")
    assert embank_with("copy", "one", *command.flags, "--to", place).returncode == 0
    assert set(buckets[0].authorizations) == {"Bearer lent"}
    assert len(issuer.asked) == (1 if seconds else len(buckets[0].authorizations))
    assert issuer.asked[0].path.endswith("/service-accounts/default/token")
    assert issuer.asked[0].headers["Metadata-Flavor"] == "Google"


def test_the_file_of_a_google_account(buckets, embank_with, issuer, tmp_path):
    def openssl(*arguments, **options):
        return subprocess.run(["openssl", *arguments], capture_output=True, check=True, **options)

    def list_with(**account):
        (path := tmp_path / "account.json").write_text(json.dumps({"token_uri": url, **account}))
        place = location("gs", buckets[0])
        return embank_with("list", "--from", place, GOOGLE_APPLICATION_CREDENTIALS=str(path))

    url, pem = f"http://{issuer.host}/token", tmp_path / "key.pem"
    issuer.answer = json.dumps({"access_token": "lent", "expires_in": 3600})
    openssl("genrsa", "-out", pem, "2048")
    assert "neither a service account's key" in list_with(type="external_account").stderr
    assert list_with(client_email="job@example.com", private_key=pem.read_text()).returncode == 0
    assert list_with(type="authorized_user", refresh_token="again").returncode == 0
    assert set(buckets[0].authorizations) == {"Bearer lent"}
    service, user = issuer.asked
    assert (user.grant_type, user.refresh_token) == ("refresh_token", "again")
    signed, _, signature = service.assertion.rpartition(".")
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    assert (claims["iss"], claims["aud"]) == ("job@example.com", url)
    expected = openssl("dgst", "-sha256", "-sign", pem, input=signed.encode()).stdout
    assert base64.urlsafe_b64decode(signature + "==") == expected
