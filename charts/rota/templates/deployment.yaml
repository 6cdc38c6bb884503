apiVersion: apps/v1
kind: Deployment
metadata:
  name: rota-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: rota-operator
    {{- include "rota.labels" . | nindent 4 }}
spec:
  # Two operators must never run at once. The proxies serve on while there is none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: rota-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rota-operator
        {{- include "rota.labels" . | nindent 8 }}
        {{- with .Values.operator.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: rota-operator
      {{- include "rota.pod" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "rota.container" . | nindent 10 }}
          command: [/rota-operator, run]
          env:
            - name: ROTA_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: ROTA_PROXY_IMAGE
              value: {{ include "rota.image" (list .Values.proxy.image .Chart) }}
            - name: RUST_LOG
              value: warn,rota_operator={{ .Values.operator.logLevel }}
          ports:
            - {name: health, containerPort: 8081}
          # Ready once it has read every resource that it watches.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 3
            failureThreshold: 6
