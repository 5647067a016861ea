"""Does a kubelet's work without containers: runs the pods of a namespace as plain processes.

A pod gets the command, variables, Secrets, readiness probe and preStop hook of its specification.
Only two things change: mounts become folders, and addresses become one of 127.0.0.0/8 for each pod.
Images, users, limits and network policies have no effect here.
"""

import base64
import dataclasses
import os
import re
import signal
import subprocess
import threading
import time
from types import SimpleNamespace

from support import BINARY, http_get

ZONE_LABEL = "topology.kubernetes.io/zone"


def expand(text, variables):
    """As Kubernetes does: $(NAME) is replaced if it is known, and $$ is a dollar."""

    def replace(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class _MissingError(Exception):
    """An object that a pod needs is not there."""


def _end(process):
    if process is not None and process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclasses.dataclass
class _Container:
    process: subprocess.Popen | None = None
    hook: subprocess.Popen | None = None
    variables: dict | None = None
    signalled: bool = False
    status: dict | None = None


class PodRunner:
    """Leaving its `with` block kills the pods.

    Attributes:
        dead: Names of pods that are killed and not started, as if their disks were broken.
        before_sigterm: Is called with a pod's name once its preStop hook has let it go.
    """

    def __init__(self, plane, namespace, folder):
        self.dead = set()
        self.before_sigterm = lambda name: None
        self._plane = plane
        self._namespace = namespace
        self._folder = folder
        self._network = "127.{}.{}".format(*(1 + byte % 250 for byte in os.urandom(2)))
        self._hosts = {}
        self._containers = {}
        self._failure = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._keep_running)
        (folder / "bin").mkdir()
        (folder / "bin" / "embank").symlink_to(os.path.abspath(BINARY))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        # pytest shows this if the test has failed.
        for path in sorted(self._folder.glob("*.log")):
            print(f"== {path.stem}", *path.read_text().splitlines()[-15:], sep="\n")

    def host_of(self, pod):
        return self._hosts.setdefault(pod, f"{self._network}.{len(self._hosts) + 1}")

    def volume_of(self, claim):
        """A claim that was deleted and made again has a new, blank one."""
        uid = self._need("persistentvolumeclaims", claim)["metadata"]["uid"]
        (self._folder / uid).mkdir(exist_ok=True)
        return self._folder / uid

    def files_of(self, secret):
        """Writes a Secret into its folder, as it is now, and returns that."""
        folder = self._folder / secret
        folder.mkdir(exist_ok=True)
        for key, text in decoded(self._need("secrets", secret)).items():
            draft = folder / f".{threading.get_ident()}"
            draft.write_text(text)
            draft.rename(folder / key)
        return folder

    def log_of(self, pod):
        """Of all pods that had this name."""
        path = self._folder / f"{pod}.log"
        return path.read_text() if path.exists() else ""

    def wait_until(self, condition):
        """pytest's timeout ends a wait that is in vain."""
        while not condition():
            if self._failure is not None:
                raise self._failure
            time.sleep(0.1)

    def _get(self, kind, name=""):
        return self._plane.call("GET", kind, name, self._namespace)

    def _need(self, kind, name):
        found = self._get(kind, name)
        if found is None:
            raise _MissingError(f"there is no {name} among the {kind}")
        return found

    def _keep_running(self):
        try:
            while not self._ending.wait(0.1):
                for pod in self._get("pods")["items"]:
                    self._tend(pod)
        except BaseException as failure:
            self._failure = failure
            raise
        finally:
            for container in self._containers.values():
                _end(container.hook)
                _end(container.process)

    def _tend(self, pod):
        name = pod["metadata"]["name"]
        container = self._containers.setdefault(pod["metadata"]["uid"], _Container())
        if name in self.dead:
            _end(container.process)
        code = None if container.process is None else container.process.poll()
        running = container.process is not None and code is None
        if "deletionTimestamp" in pod["metadata"]:
            if running:
                self._stop(pod, container)
            else:
                _end(container.hook)
                self._plane.call("DELETE", "pods", name, self._namespace, {"gracePeriodSeconds": 0})
        elif "nodeName" not in pod["spec"]:
            self._schedule(name)
        elif code is not None and pod["spec"]["restartPolicy"] == "Never":
            self._report(name, container, "Succeeded" if code == 0 else "Failed", ready=False)
        else:
            self._report(name, container, "Running", ready=running and self._is_ready(pod))
            if not running and name not in self.dead:
                try:
                    self._start(pod, container)
                except _MissingError as missing:
                    print(f"{name} waits: {missing}")

    def _schedule(self, name):
        """Each pod has a node to itself, and each node a zone."""
        if self._plane.call("GET", "nodes", name) is None:
            node = {"metadata": {"name": name, "labels": {ZONE_LABEL: f"zone-of-{name}"}}}
            self._plane.call("POST", "nodes", body=node)
            return
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": name}}
        self._plane.call("POST", "pods", f"{name}/binding", self._namespace, binding)

    def _report(self, name, container, phase, ready):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
        if status != container.status:
            container.status = status
            self._plane.call("PATCH", "pods", f"{name}/status", self._namespace, {"status": status})

    def _is_ready(self, pod):
        [spec] = pod["spec"]["containers"]
        if "readinessProbe" not in spec:
            return True
        probe = spec["readinessProbe"]["httpGet"]
        [port] = [one["containerPort"] for one in spec["ports"] if one["name"] == probe["port"]]
        server = SimpleNamespace(metrics_address=f"{self.host_of(pod['metadata']['name'])}:{port}")
        try:
            return http_get(server, probe["path"])[0] == 200
        except OSError:
            return False

    def _start(self, pod, container):
        name = pod["metadata"]["name"]
        [spec] = pod["spec"]["containers"]
        variables = self._variables_of(pod)
        folders = self._mount(pod)

        def adapt(text):
            text = re.sub(
                r"([-\w]+)\.([-\w]+)\.([-\w]+)\.svc\.cluster\.local",
                lambda match: self._resolve(*match.groups()),
                text.replace("0.0.0.0", self.host_of(name)),
            )
            assert ".svc" not in text, f"{text} has a name that is no pod's"
            return re.sub("|".join(folders) or "$^", lambda match: str(folders[match[0]]), text)

        command = [adapt(expand(one, variables)) for one in spec["command"] + spec.get("args", [])]
        container.variables = {key: adapt(value) for key, value in variables.items()}
        container.process = self._spawn(name, command, container.variables)

    def _resolve(self, pod, service, namespace):
        spec = self._need("services", service)["spec"]
        assert namespace == self._namespace
        assert spec["clusterIP"] == "None"
        assert spec["publishNotReadyAddresses"]
        owner = self._get("statefulsets", pod.rpartition("-")[0])
        assert owner is None or owner["spec"]["serviceName"] == service
        return self.host_of(pod)

    def _variables_of(self, pod):
        [spec] = pod["spec"]["containers"]
        host, port = self._plane.address.split(":")
        variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        for source in spec.get("envFrom", []):
            if reference := source.get("secretRef"):
                variables |= decoded(self._need("secrets", reference["name"]))
            else:
                reference = source["configMapRef"]
                find = self._get if reference.get("optional") else self._need
                variables |= (find("configmaps", reference["name"]) or {}).get("data", {})
        fields = {
            "metadata.name": pod["metadata"]["name"],
            f"metadata.labels['{ZONE_LABEL}']": pod["metadata"]["labels"].get(ZONE_LABEL, ""),
        }
        for entry in spec.get("env", []):
            variables[entry["name"]] = (
                fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
                if "valueFrom" in entry
                else expand(entry["value"], variables)
            )
        return variables

    def _mount(self, pod):
        """Returns the folder for each mount's path."""

        def folder_of(volume):
            if "secret" in volume:
                return self.files_of(volume["secret"]["secretName"])
            if "persistentVolumeClaim" in volume:
                return self.volume_of(volume["persistentVolumeClaim"]["claimName"])
            folder = self._folder / f"{pod['metadata']['uid']}-{volume['name']}"
            folder.mkdir(exist_ok=True)
            for source in [] if "emptyDir" in volume else volume["projected"]["sources"]:
                for name, text in self._projected(pod, source).items():
                    (folder / name).write_text(text)
            return folder

        volumes = {volume["name"]: folder_of(volume) for volume in pod["spec"].get("volumes", [])}
        mounts = pod["spec"]["containers"][0].get("volumeMounts", [])
        return {mount["mountPath"]: volumes[mount["name"]] for mount in mounts}

    def _projected(self, pod, source):
        """The files of one source of a projected volume."""
        if "configMap" in source:
            return self._need("configmaps", source["configMap"]["name"])["data"]
        path = f"{pod['spec']['serviceAccountName']}/token"
        issued = self._plane.call("POST", "serviceaccounts", path, self._namespace, {"spec": {}})
        return {source["serviceAccountToken"]["path"]: issued["status"]["token"]}

    def _stop(self, pod, container):
        name = pod["metadata"]["name"]
        hook = pod["spec"]["containers"][0].get("lifecycle", {}).get("preStop")
        if pod["metadata"]["deletionGracePeriodSeconds"] <= 1:
            _end(container.process)
        elif hook and container.hook is None:
            container.hook = self._spawn(name, hook["exec"]["command"], container.variables)
        elif not container.signalled and (not hook or container.hook.poll() is not None):
            container.signalled = True
            self.before_sigterm(name)
            container.process.terminate()

    def _spawn(self, name, command, variables):
        path = os.pathsep.join([str(self._folder / "bin"), *os.get_exec_path()])
        with (self._folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                env={"PATH": path, **variables},
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
