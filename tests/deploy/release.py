"""An installation of the chart, and what an operator or a fault can do to it."""

from types import SimpleNamespace

from control_plane import CHART, helm
from pod_runner import PodRunner
from support import metric


class Release:
    """The release `embank`, in a namespace that admits only restricted pods."""

    def __init__(self, plane, namespace, folder):
        self.plane = plane
        self.namespace = namespace
        self.pods = PodRunner(plane, namespace, folder)
        labels = {f"pod-security.kubernetes.io/{how}": "restricted" for how in ("enforce", "warn")}
        plane.call("POST", "namespaces", body={"metadata": {"name": namespace, "labels": labels}})

    def helm(self, verb, values=None, *flags, succeeds=True, chart=CHART):
        charts = [chart] if verb in ("install", "upgrade") else []
        arguments = [verb, "embank", *charts, f"--namespace={self.namespace}"]
        result = helm(self.plane.folder, *arguments, *flags, values=values)
        assert (result.returncode == 0) == succeeds, result.stderr
        # The API server warns of unknown fields, of deprecated ones, and of pods it would refuse.
        assert "warning" not in result.stderr.lower()
        return result.stderr

    def get(self, kind, name=""):
        return self.plane.call("GET", kind, name, self.namespace)

    def create(self, kind, name, **fields):
        body = {"metadata": {"name": name}, **fields}
        assert self.plane.call("POST", kind, "", self.namespace, body)

    def delete(self, kind, name, **options):
        assert self.plane.call("DELETE", kind, name, self.namespace, options)

    def crash(self, *names):
        """A rolling update may have removed one of these pods just before."""
        for name in names:
            self.plane.call("DELETE", "pods", name, self.namespace, {"gracePeriodSeconds": 1})

    def lose_volumes(self, *names):
        for name in names:
            self.delete("persistentvolumeclaims", f"data-{name}")
        self.crash(*names)

    def await_ready(self, *names):
        """Until these pods are of the newest revision, and ready."""

        def is_ready(name):
            owner, pod = self.get("statefulsets", "embank"), self.get("pods", name)
            return (
                pod is not None
                and "deletionTimestamp" not in pod["metadata"]
                and owner["status"].get("observedGeneration") == owner["metadata"]["generation"]
                and owner["status"]["updateRevision"] in pod["metadata"]["labels"].values()
                and any(
                    (condition["type"], condition["status"]) == ("Ready", "True")
                    for condition in pod["status"].get("conditions", [])
                )
            )

        self.pods.wait_until(lambda: all(map(is_ready, names)))

    def await_log(self, name, text, times=1):
        self.pods.wait_until(lambda: self.pods.log_of(name).count(text) >= times)

    def address(self, *names):
        return ",".join(f"{self.pods.host_of(name)}:7421" for name in names)

    def metric(self, pod, name, **labels):
        server = SimpleNamespace(metrics_address=f"{self.pods.host_of(pod)}:9421")
        return metric(server, name, **labels) or 0

    def back_up(self, name):
        """Runs the CronJob's job once, and tells whether it has succeeded."""
        job = self.get("cronjobs", "embank-backup")["spec"]["jobTemplate"]
        self.create("jobs", name, spec=job["spec"])

        def phases():
            pods = self.get("pods")["items"]
            own = [pod for pod in pods if pod["metadata"]["labels"].get("job-name") == name]
            return {pod["status"]["phase"] for pod in own} & {"Succeeded", "Failed"}

        self.pods.wait_until(phases)
        return phases() == {"Succeeded"}
