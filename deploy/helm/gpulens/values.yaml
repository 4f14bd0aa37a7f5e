# docs/deploy.md walks through an install. Only kafka.bootstrap has no default.

# No image is published: build both from deploy/Dockerfile, and name your copies here.
image: gpulens:0.1.0
agentImage: gpulens-agent:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

kafka:
  bootstrap: ""  # HOST:PORT, or several separated by commas
  # These name Secrets in the release's namespace.
  loginSecret: ""  # `username` and `password`; also set settings.kafka.sasl_mechanism
  agentLoginSecret: ""  # the same, for agents and the poller, which need only write
  caSecret: ""  # `ca.crt`; turns TLS on
  clientSecret: ""  # `tls.crt` and `tls.key`; turns TLS on

# gpulens.toml, as YAML: see docs/settings.md. It goes into a ConfigMap, so it must hold no secret.
settings:
  cluster: default
  housekeeping:
    keep_days:  # a table that is not listed, or is set to null, is kept for ever
      gpu_samples: 14
      host_samples: 14
      cgroup_samples: 14
      features: 90
  actions:
    # "dry-run" lets alerts read nodes, and "on" also cordon them: see docs/actions.md. Keep the quotes.
    mode: "off"

store:
  url: ""  # s3://BUCKET/PREFIX, in place of a volume
  s3Secret: ""  # a Secret whose keys are the AWS_* variables: see docs/store.md
  existingClaim: ""  # in place of the claim that the chart makes
  # With ReadWriteOnce, all that use the store run on one node. ReadWriteMany lets them spread.
  accessMode: ReadWriteOnce
  storageClass: ""
  size: 200Gi

# Of all but the agent. Where the store is an NFS export, give the ids that own it.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Each of the five parts also takes: env, volumes, volumeMounts, nodeSelector, tolerations, affinity,
# priorityClassName, podAnnotations and podLabels.

agent:
  enabled: true
  # These two suit NVIDIA's GPU Operator. The runtime brings the driver in, so the agent requests no GPU.
  runtimeClassName: nvidia
  nodeSelector:
    nvidia.com/gpu.present: "true"
  # A node that was tainted for a fault is the one to keep watching.
  tolerations:
    - operator: Exists
  # Adds the kernel log and MIG slices. Also needed where the NVIDIA runtime refuses unprivileged containers.
  privileged: false
  kubeletDir: /var/lib/kubelet
  # The agent is on the node's network. 0.0.0.0 lets Prometheus, and whoever reaches the node, scrape it.
  metricsHost: 127.0.0.1
  metricsPort: 9410
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 512Mi}

poller:
  enabled: true
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}

pipeline:
  enabled: true
  replicas: 1  # at most settings.kafka.partitions
  resources:
    requests: {cpu: 500m, memory: 1Gi}

# It runs once there is someone to tell (webhookSecret, or settings.alerts.receivers), or actions are not off.
alerts:
  enabled: true
  webhookSecret: ""  # a Secret with `url`: a webhook's, Slack's or one for Apprise
  secrets: []  # Secrets to mount, for receivers with url or secret "file:/secrets/NAME/KEY"
  resources:
    requests: {cpu: 50m, memory: 256Mi}

dashboard:
  enabled: true
  # By default only `kubectl port-forward` reaches it. This adds a ClusterIP Service, through which it is
  # read-only until settings.dashboard has a sign-in: see docs/dashboard.md.
  service: false
  secrets: []  # Secrets to mount, for oidc_client_secret or proxy_secret "file:/secrets/NAME/KEY"
  resources:
    requests: {cpu: 100m, memory: 1Gi}
