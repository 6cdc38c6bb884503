apiVersion: v1
kind: ServiceAccount
metadata:
  name: rota-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rota.labels" . | nindent 4 }}
---
# Outside its own namespace, the operator reads objects, and writes status, Events and the Services
# of Gateways.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rota-operator
  labels: {{- include "rota.labels" . | nindent 4 }}
rules:
  - apiGroups: [rota.dev]
    resources: [proxyfleets, headerbufferpolicies, rolloutpolicies, upstreampools, proxyroutes, routepolicies, routequeries]
    verbs: [list, watch]
  - apiGroups: [rota.dev]
    resources: [proxyfleets/status, headerbufferpolicies/status, rolloutpolicies/status, upstreampools/status, proxyroutes/status, routepolicies/status, routequeries/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces, nodes, services]
    verbs: [list, watch]
  # Certificates and CAs. RBAC cannot limit access by a Secret's type, or to names that are not
  # known in advance. The operator itself requests only Secrets of type kubernetes.io/tls, objects
  # that a route, an Ingress or a pool names, and the metadata of other Secrets to detect changes to those.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, backendtlspolicies/status]
    verbs: [patch]
  # To notice when Gateway API is installed or removed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # A Gateway's Service is in the Gateway's namespace, where no selector reaches the fleet's pods.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rota-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rota.labels" . | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch, create, patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rota-ca]
    verbs: [update]
  # The records of which namespace owns each host.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, delete]
  # Pods are created only as a dry run, to learn whether the cluster would admit them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers, pods/resize]
    verbs: [patch]
  # A pod is deleted only if its replacement fits the namespace's quotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # The ServiceAccount owns the CA's Secret and the Lease, so an uninstall deletes them.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [rota-operator]
    verbs: [get]
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rota-operator]
    verbs: [get, update]
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: rota-operator
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "rota.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: rota-operator}
subjects:
  - {kind: ServiceAccount, name: rota-operator, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
