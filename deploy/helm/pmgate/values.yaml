# docs/kubernetes.md explains the chart, and docs/settings.md the gateway's settings.

image:
  # Required. Nobody publishes the image: build it from the Containerfile, and push it.
  repository: ""
  # The chart's appVersion unless set.
  tag: ""
  # As in sha256:…. It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Lower it with `helm upgrade`, which first drains the pods that go. Never use `kubectl scale` or an autoscaler.
replicas: 2

# The name of the StatefulSet, and the start of all other names. It follows the release's unless set,
# and cannot change.
fullnameOverride: ""

# The gateway's settings file, key for key. The chart sets the addresses and the paths itself.
# Running pods take up a change. One that needs a restart starts a rollout.
settings:
  # brokers: kafka-1:9092,kafka-2:9092
  # jwks: https://login.example.com/jwks.json
  # routes: {video: vehicle-video}
  # kafka: {compression.type: zstd}
  log_size: 8GiB
  parked_size: 1GiB
  staging_size: 16GiB
  shutdown_grace: 4s
  log_format: json

# Runs `pmgate config check` on the settings and Secrets before an install or upgrade changes anything.
# Turn it off if the Secrets are made by the same install.
checkSettings: true

# Secrets that exist in the release's namespace. Running pods take up a change of their content.
secrets:
  # Of the type kubernetes.io/tls.
  tls: {name: ""}
  # Lets a vehicle resume its TLS session on any pod.
  ticketKeys: {name: "", key: keys}
  clientCa: {name: "", key: ca.crt}
  crl: {name: "", key: ca.crl}
  jwks: {name: "", key: jwks.json}
  tokens: {name: "", key: tokens}
  # The drain needs one, so without a name the chart makes the Secret.
  adminTokens: {name: "", key: tokens}
  # The key is --kafka-file, or "" for none. All of the Secret's keys are files in the working
  # directory, so a property can name a store as in ssl.truststore.location=truststore.p12.
  kafka: {name: "", key: client.properties}

# As in a container, for the credentials of the blob store and the replica store:
# envFrom: [{secretRef: {name: store}}]. Pods read them only at a start.
env: []
envFrom: []

# Kubernetes lets neither volume change once the StatefulSet exists.
volume:
  # It holds log_size, spill_size, parked_size and staging_size, and a tenth is left to the file system.
  size: 32Gi
  # The cluster's default unless set.
  storageClass: ""
  # A throw-away disk of that size on the node, in place of a claim. It is deleted with its pod, so it
  # needs settings.replica_store, settings.ack=replicated and settings.rescue_after.
  emptyDir: false

# A second volume for the log alone, which must be a file system that is mounted with DAX.
dax:
  enabled: false
  size: 10Gi
  storageClass: ""

mqtt:
  enabled: false

# "[::]" on a cluster with IPv6.
bindAddress: 0.0.0.0

# For vehicles. It never has the admin port.
service:
  type: ClusterIP
  port: 8080
  mqttPort: 1883
  annotations: {}
  # Order, idempotency keys and resumable uploads hold only while a vehicle stays on one gateway.
  sessionAffinity: ClientIP
  # For NodePort and LoadBalancer. Local keeps the vehicle's address, which the affinity goes by.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # A Service for each pod in place of the shared one, for a fleet that gives each vehicle one gateway.
  perPod: false

drain:
  # For all the pods that go. Keep it below Helm's --timeout, which is 5 minutes unless set.
  # With volume.emptyDir, the rescue that follows the last pods' drain gets as long again.
  timeoutSeconds: 270
  # How many pods there are now, for tools that render without a cluster, such as Argo CD.
  # Set it together with a lower `replicas`, and take it out afterwards.
  fromReplicas: 0

# For the Jobs that check and drain.
hooks:
  # Such as one that keeps a service mesh's sidecar out.
  podAnnotations: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# How long a pod that is to stop still serves. Meanwhile balancers move its vehicles, and Prometheus
# sees whether it is drained.
stopDelaySeconds: 20
# How long a start may take to read the backlog.
startTimeoutSeconds: 900

# The gateway's default budget of memory and its threads follow the limits.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 1Gi}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccount:
  create: true
  name: ""
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# Both need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  intervalSeconds: 15
# The rules cover every gateway that Prometheus scrapes, so enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Or each start would walk the volume, and open its files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Pods are spread over nodes and zones where possible. A constraint without a labelSelector gets the gateways'.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
extraVolumes: []
extraVolumeMounts: []
