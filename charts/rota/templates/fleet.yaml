{{- if (.Values.fleet).enabled }}
{{- /*
The image goes into the spec, so that a new image is a new generation of the fleet and --wait waits
for the rollout.
*/}}
{{- $spec := deepCopy .Values.fleet.spec }}
{{- $_ := set $spec "image" ($spec.image | default (include "rota.image" (list .Values.proxy.image .Chart) | trimAll "\"")) }}
{{- with .Values.operator.imagePullSecrets }}
{{- $_ := set $spec "pod" (merge ($spec.pod | default dict) (dict "imagePullSecrets" .)) }}
{{- end }}
{{- /*
A TCP service gets a listener. In the pod it has the Service's port, unless that one is taken.
*/}}
{{- $taken := list }}
{{- range (merge (deepCopy ($spec.ports | default dict)) (dict "metrics" 9090 "control" 9091 "admin" 9092)) }}
{{- $taken = append $taken (int .) }}
{{- end }}
{{- $proxyProtocol := dict "from" (list "0.0.0.0/0" "::/0") }}
{{- range $spec.listeners }}
{{- $taken = append $taken (int .port) }}
{{- $proxyProtocol = .proxyProtocol | default $proxyProtocol }}
{{- end }}
{{- range $port, $target := .Values.tcp }}
{{- $parts := splitList ":" (print $target "::") }}
{{- $listener := dict "name" (print "tcp-" $port) "protocol" "TCP" "servicePort" (int $port) "routeNamespace" (dir (first $parts)) }}
{{- $_ := set $listener "port" (ternary (add (int $port) 20000) (int $port) (has (int $port) $taken)) }}
{{- if eq (index $parts 2) "PROXY" }}
{{- $_ := set $listener "proxyProtocol" $proxyProtocol }}
{{- end }}
{{- $_ := set $spec "listeners" (append $spec.listeners $listener) }}
{{- end }}
apiVersion: rota.dev/v1alpha1
kind: ProxyFleet
metadata:
  name: {{ .Values.fleet.name | quote }}
  labels: {{- merge (include "rota.labels" . | fromYaml) (.Values.fleet.labels | default dict) | toYaml | nindent 4 }}
  {{- with .Values.fleet.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
