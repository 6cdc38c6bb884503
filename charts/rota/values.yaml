operator:
  image:
    repository: rota-operator
    # Empty: the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  # For the operator's image. A fleet names its own in spec.pod.imagePullSecrets.
  imagePullSecrets: []
  # error, warn, info, debug or trace.
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

proxy:
  # The image of every fleet that has no spec.image. Changing it upgrades those fleets in place.
  image:
    repository: rota-proxy
    # Empty: the chart's appVersion.
    tag: ""

crds:
  # Runs a Job that brings the CRDs up to this release, which Helm itself does not. It never downgrades them.
  upgrade: true
