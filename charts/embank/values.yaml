# docs/kubernetes.md is the manual.

# 1 is a single server. A cluster has at least parity + 2, and may grow later.
servers: 1
# How many servers a cluster may lose at once. Fixed when it is founded.
parity: 1

image:
  repository: embank
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []  # Names of Secrets.
fullnameOverride: ""
clusterDomain: cluster.local

# The server's --memory follows from limits.memory, which is also requested unless you ask for less.
resources:
  requests:
    cpu: 1
  limits:
    memory: 4Gi

# Each server's volume claim.
storage:
  size: 50Gi
  className: ""  # The cluster's default.

# Flags of `embank serve` without their dashes, such as `sync: interval`.
settings:
  log-format: json

# How long a cluster's pod that is deleted goes on serving while the redundancy is not full.
stopPatienceSeconds: 3600

tokens:
  enabled: true
  # Has the token file under the key `tokens`. Its first token is an admin's for all namespaces.
  # Without a name, the chart generates one.
  secret: ""
tls:
  enabled: true
  # Has tls.crt, tls.key and ca.crt. Without a name, the chart generates one.
  secret: ""
  # Further DNS names and IPv4 addresses for the generated certificate.
  extraHosts: []
  # Whether callers must show a certificate. Needs your own Secret.
  clientCertificates: false
# Allows turning tokens or TLS off.
insecure: false

# For a cluster only.
etcd:
  # HOST:PORT of your own etcd. Without any, the chart runs one.
  endpoints: []
  # Tells clusters on one etcd apart. By default NAME.NAMESPACE.
  cluster: ""
  # Has tls.crt, tls.key and ca.crt for etcd. The bundled etcd gets a generated one if tls.enabled.
  tlsSecret: ""
  # For your own etcd: a user, and a Secret that has its password under the key `password`.
  user: ""
  passwordSecret: ""
  # The rest is for the bundled etcd. Its number of members is fixed at the installation.
  members: 3
  image:
    repository: embank-etcd
    tag: "3.4"
    pullPolicy: IfNotPresent
  resources:
    requests:
      cpu: 100m
    limits:
      memory: 1Gi
  storage:
    size: 4Gi
    className: ""

# `required` leaves a pod pending rather than break the rule.
spread:
  nodes: required  # No two servers on a node, and no two members of etcd.
  zones: preferred  # Equally many in each zone.
# These three apply to all pods.
nodeSelector: {}
tolerations: []
priorityClassName: ""
# These two apply to the servers' pods.
podLabels: {}
podAnnotations: {}

service:
  type: ClusterIP
  annotations: {}

# Both lists are a NetworkPolicy's peers. By default: every pod of the release's namespace.
networkPolicy:
  enabled: true
  clients:
    - podSelector: {}
  monitors:
    - podSelector: {}

backup:
  enabled: false
  schedule: "0 * * * *"
  timeZone: Etc/UTC
  deadlineSeconds: 21600
  namespaces: [default]  # Embank's namespaces.
  prefix: scheduled-  # Only checkpoints whose names start with this are pruned.
  keep: 3  # On the servers.
  keepCopies: 24
  # Each of these locations takes one erasure piece of a copy.
  buckets: []  # s3://bucket/prefix
  claims: []  # Names of PersistentVolumeClaims.
  parity: null  # By the number of locations.
  s3Secret: ""  # Its keys are variables, such as AWS_ACCESS_KEY_ID.
  resources:  # Also for the jobs of Helm's hooks.
    requests:
      cpu: 100m
    limits:
      memory: 1Gi

# Each entry runs `embank follow`, to keep this release's tables equal to a trainer's.
#   - name: ads
#     from: [trainer-embank.training:7421]
#     namespace: default  # Embank's namespace in this release.
#     fromNamespace: default  # By default the same.
#     tables: []  # By default all.
#     weightsOnly: false
#     tokenSecret: ""  # Has the source's token under the key `tokens`. By default this release's.
#     tlsSecret: ""  # Has the source's ca.crt. By default this release's.
#     clientCertificate: false  # Shows that Secret's tls.crt and tls.key.
followers: []
followerResources:
  requests:
    cpu: 100m
  limits:
    memory: 256Mi

# The first two need the Prometheus Operator. `labels` are those that it, or Grafana, selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
