{{- if and .Values.tcp (not (.Values.fleet).enabled) }}
{{- fail "tcp needs fleet.enabled=true, since it adds listeners to that fleet" }}
{{- end }}
{{- range $port, $target := .Values.tcp }}
{{- $parts := splitList ":" (print $target "::") }}
{{- $name := printf "%s-tcp-%s" $.Values.fleet.name $port }}
{{- $servicePort := index $parts 1 }}
---
apiVersion: rota.dev/v1alpha1
kind: UpstreamPool
metadata:
  name: {{ $name | quote }}
  namespace: {{ dir (first $parts) | quote }}
  labels: {{- include "rota.labels" $ | nindent 4 }}
spec:
  backends:
    - service:
        name: {{ base (first $parts) | quote }}
        port: {{ regexMatch "^[0-9]+$" $servicePort | ternary $servicePort (quote $servicePort) }}
  # ingress-nginx's default for proxy-stream-timeout.
  timeouts: {tunnel: 10m}
---
apiVersion: rota.dev/v1alpha1
kind: ProxyRoute
metadata:
  name: {{ $name | quote }}
  namespace: {{ dir (first $parts) | quote }}
  labels: {{- include "rota.labels" $ | nindent 4 }}
spec:
  fleets: [{{ $.Values.fleet.name | quote }}]
  protocol: TCP
  listeners: [tcp-{{ $port }}]
  sendProxyProtocol: {{ eq (index $parts 3) "PROXY" }}
  rules: [{pools: [{name: {{ $name | quote }}}]}]
{{- end }}
