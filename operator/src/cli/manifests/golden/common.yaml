kind: ProxyFleet
metadata: {name: edge}
spec:
  listeners: [{name: http, port: 8080}]
  routeNamespaces: {matchExpressions: [{key: banned, operator: DoesNotExist}]}
  namespaceLimits: {rules: 16, gatewayPorts: 8}
---
kind: GatewayClass
metadata: {name: rota}
spec:
  controllerName: rota.dev/gateway
  parametersRef: {group: rota.dev, kind: ProxyFleet, name: edge}
---
kind: Service
metadata: {name: web}
spec: {ports: [{name: http, port: 80}]}
---
kind: Secret
metadata: {name: tls}
type: kubernetes.io/tls
stringData: {tls.crt: CERTIFICATE, tls.key: KEY}
---
kind: ConfigMap
metadata: {name: ca}
data: {ca.crt: CERTIFICATE}
