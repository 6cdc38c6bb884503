{{- /*
The operator of 0.1.0 ignores the fields that it does not know, and would serve a route without its
authentication. This policy is a hook, so that a rollback does not remove it.
*/}}
{{- define "rota.rollbackGuard" -}}
name: rota-rollback
labels: {{- include "rota.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "rota.rollbackGuard" . | nindent 2 }}
spec:
  paramKind: {apiVersion: rota.dev/v1alpha1, kind: ProxyFleet}
  matchConstraints:
    objectSelector:
      matchLabels: {app.kubernetes.io/name: rota-operator, app.kubernetes.io/version: 0.1.0}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments]
  # The selector also matches an upgrade from 0.1.0.
  matchConditions:
    - name: is-old
      expression: "object.metadata.?labels[?'app.kubernetes.io/version'].orValue('') == '0.1.0'"
  validations:
    - expression: "!params.?status.?oldestOperator.hasValue() && !params.spec.?ingress.?settings.hasValue()"
      message: >-
        the operator of 0.1.0 would serve routes without their authentication or limits: roll back only the
        proxies' image, or first remove those routes and the fleets' ingress.settings
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "rota.rollbackGuard" . | nindent 2 }}
spec:
  policyName: rota-rollback
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
