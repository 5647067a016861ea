"""Values for the chart that several test files use."""

OPEN = {"insecure": True, "tokens": {"enabled": False}, "tls": {"enabled": False}}
AWKWARD = 'it\'s "$(BACKUP_KEEP)" $$ `id`; {{ .Values }} #: *\n- ü'
EVERYTHING = {
    "backup": {"enabled": True, "buckets": ["s3://b/p"], "claims": ["c"], "s3Secret": "s3"},
    "followers": [
        {"name": "1", "from": ["a:1", "b:2"], "tables": [AWKWARD], "weightsOnly": True},
        {"name": "b", "from": ["c:3"], "tokenSecret": "t", "tlsSecret": "s", "fromNamespace": "1"},
    ],
    "serviceMonitor": {"enabled": True, "labels": {"release": "1"}},
    "prometheusRule": {"enabled": True},
    "dashboard": {"enabled": True},
    "imagePullSecrets": ["123"],
    "nodeSelector": {"disk": "true"},
    "tolerations": [{"key": "embank", "operator": "Exists"}],
    "priorityClassName": "high",
    "podLabels": {"team": "null"},
    "podAnnotations": {"note": AWKWARD},
    "service": {"type": "LoadBalancer", "annotations": {"note": AWKWARD}},
    "storage": {"className": "fast"},
}
