{{- /* Roles for people. The chart binds none of them. */}}
{{- $aggregate := (.Values.rbac).aggregate }}
# For a platform team, bound cluster-wide.
# Whoever can edit a fleet chooses the code that sees all its traffic and keys.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rota-admin
  labels: {{- include "rota.labels" . | nindent 4 }}
rules:
  - apiGroups: [rota.dev]
    resources: [proxyfleets, headerbufferpolicies, rolloutpolicies, upstreampools, proxyroutes, routepolicies, routequeries]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# For an application team, in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rota-edit
  labels:
    {{- include "rota.labels" . | nindent 4 }}
    {{- if $aggregate }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [rota.dev]
    resources: [upstreampools, proxyroutes, routepolicies, routequeries]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Read access. Fleets and policies are readable only if the role is bound cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rota-view
  labels:
    {{- include "rota.labels" . | nindent 4 }}
    {{- if $aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [rota.dev]
    resources: [proxyfleets, headerbufferpolicies, rolloutpolicies, upstreampools, proxyroutes, routepolicies]
    verbs: [get, list, watch]
---
# For `kubectl rota rollout`, cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rota-rollout
  labels: {{- include "rota.labels" . | nindent 4 }}
rules:
  - apiGroups: [rota.dev]
    resources: [proxyfleets]
    verbs: [get, list, watch, patch]
---
# Lets `kubectl rota` read from the proxy pods. This is a Role because one wrong binding of a
# ClusterRole would allow port-forwarding to every pod in the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rota-inspect
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rota.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
