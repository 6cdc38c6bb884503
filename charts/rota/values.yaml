operator:
  image:
    repository: rota-operator
    # Defaults to the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  # Used for the operator and the default fleet. Other fleets set spec.pod.imagePullSecrets.
  imagePullSecrets: []
  # One replica is the leader, and the others are standbys.
  replicas: 2
  # With several replicas, a node drain evicts one at a time.
  podDisruptionBudget: true
  # error, warn, info, debug or trace. debug logs each decision.
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, replicas are spread across nodes where possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

proxy:
  # The image of every fleet that has no spec.image. Changing it upgrades those fleets in place.
  image:
    repository: rota-proxy
    # Defaults to the chart's appVersion.
    tag: ""

# The default fleet: a ProxyFleet that is part of the Helm release. --wait waits for it, and
# uninstalling removes it and its pods.
fleet:
  enabled: false
  name: edge
  labels: {}
  # helm.sh/resource-policy: keep preserves the fleet after an uninstall.
  annotations: {}
  # Any field of `kubectl explain proxyfleet.spec`.
  spec:
    listeners:
      - {name: http, port: 8080}

# TCP services of the default fleet, as in ingress-nginx: PORT: NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]].
# The first PROXY expects a PROXY header from the client, and the second sends one to the backend.
tcp: {}

# An IngressClass whose Ingresses a fleet serves.
ingressClass:
  enabled: false
  name: rota
  # The fleet that serves the class. Defaults to fleet.name.
  fleet: ""
  # Makes this the default class, which also serves Ingresses that have no class.
  default: false

# A GatewayClass whose Gateways a fleet serves. Install the CRDs of Gateway API first.
gatewayClass:
  enabled: false
  name: rota
  # The fleet that serves the class. Defaults to fleet.name.
  fleet: ""

# Set each object's labels to match the selectors of your Prometheus or Grafana.
monitoring:
  # podMonitor and rules need the CRDs of the Prometheus operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

rbac:
  # Lets the built-in roles admin and edit write a namespace's routes and pools, and view read them.
  aggregate: true

crds:
  # Runs a Job that upgrades the CRDs, which Helm itself does not do. It never downgrades them.
  upgrade: true
