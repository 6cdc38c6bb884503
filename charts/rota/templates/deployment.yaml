apiVersion: apps/v1
kind: Deployment
metadata:
  name: rota-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: rota-operator
    {{- include "rota.labels" . | nindent 4 }}
spec:
  replicas: {{ include "rota.replicas" . }}
  # If the new pods never become ready, an old pod stays the leader.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: rota-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rota-operator
        # A 0.1.0 operator does not become the leader while an operator pod without this label runs.
        rota.dev/election: lease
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
      topologySpreadConstraints:
        {{- with .Values.operator.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        # No zone constraint, since that would disable spreading on nodes without a zone label.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rota-operator}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      containers:
        - name: operator
          {{- include "rota.container" . | nindent 10 }}
          command: [/rota-operator, run]
          env:
            - name: ROTA_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: ROTA_IDENTITY
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: ROTA_SERVICE_ACCOUNT
              value: rota-operator
            - name: ROTA_PROXY_IMAGE
              value: {{ include "rota.image" (list .Values.proxy.image .Chart) }}
            - name: RUST_LOG
              value: warn,rota_operator={{ .Values.operator.logLevel }}
          ports:
            - {name: health, containerPort: 8081}
          # A replica, leader or standby, is ready once it has listed everything that it watches.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 3
            failureThreshold: 6
{{- if and .Values.operator.podDisruptionBudget (gt (include "rota.replicas" . | int) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rota-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rota.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rota-operator
{{- end }}
