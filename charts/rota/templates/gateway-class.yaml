{{- if (.Values.gatewayClass).enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .Values.gatewayClass.name | default "rota" | quote }}
  labels: {{- include "rota.labels" . | nindent 4 }}
spec:
  controllerName: rota.dev/gateway
  parametersRef:
    group: rota.dev
    kind: ProxyFleet
    name: {{ .Values.gatewayClass.fleet | default (.Values.fleet).name | default "edge" | quote }}
{{- end }}
