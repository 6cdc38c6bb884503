kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: rota
  tls: {backend: {clientCertificateRef: {name: tls}}}
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: HTTPRoute
metadata: {name: shares}
spec:
  parentRefs: [{name: main}]
  hostnames: [shares.test]
  rules:
    - backendRefs:
        - {name: web, port: 80, weight: 3}
        - {name: missing, port: 80, weight: 1}
        - {name: web, port: 81, weight: 0}
---
kind: HTTPRoute
metadata: {name: granted}
spec:
  parentRefs: [{name: main}]
  hostnames: [granted.test]
  rules:
    - backendRefs:
        - {namespace: other, name: open, port: 80}
---
kind: HTTPRoute
metadata: {name: forbidden}
spec:
  parentRefs: [{name: main}]
  hostnames: [forbidden.test]
  rules:
    - backendRefs:
        - {namespace: other, name: closed, port: 80}
---
kind: Service
metadata: {namespace: other, name: open}
spec: {ports: [{port: 80, appProtocol: kubernetes.io/h2c}]}
---
kind: Service
metadata: {namespace: other, name: closed}
spec: {ports: [{port: 80}]}
---
kind: ReferenceGrant
metadata: {namespace: other, name: open}
spec:
  from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}]
  to: [{group: "", kind: Service, name: open}]
---
kind: HTTPRoute
metadata: {name: pool}
spec:
  parentRefs: [{name: main}]
  hostnames: [pool.test]
  rules:
    - backendRefs:
        - {group: rota.dev, kind: UpstreamPool, name: warm}
---
kind: UpstreamPool
metadata: {name: warm}
spec: {backends: [{service: {name: web, port: 80}}]}
---
kind: HTTPRoute
metadata: {name: other-kind}
spec:
  parentRefs: [{name: main}]
  hostnames: [other-kind.test]
  rules:
    - backendRefs:
        - {kind: Pod, name: web, port: 80}
---
kind: Service
metadata: {name: secure}
spec:
  ports: [{name: a, port: 1}, {name: b, port: 2}, {name: c, port: 3, appProtocol: https}]
---
kind: HTTPRoute
metadata: {name: verified}
spec:
  parentRefs: [{name: main}]
  hostnames: [verified.test]
  rules:
    - backendRefs:
        - {name: secure, port: 1}
---
kind: HTTPRoute
metadata: {name: no-ca}
spec:
  parentRefs: [{name: main}]
  hostnames: [no-ca.test]
  rules:
    - backendRefs:
        - {name: secure, port: 2}
---
kind: HTTPRoute
metadata: {name: no-policy}
spec:
  parentRefs: [{name: main}]
  hostnames: [no-policy.test]
  rules:
    - backendRefs:
        - {name: secure, port: 3}
---
kind: BackendTLSPolicy
metadata: {name: older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  targetRefs: [{group: "", kind: Service, name: secure, sectionName: a}]
  validation:
    hostname: a.test
    caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]
    subjectAltNames: [{type: Hostname, hostname: b.test}, {type: URI, uri: "spiffe://shop/web"}]
---
kind: BackendTLSPolicy
metadata: {name: newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  targetRefs: [{group: "", kind: Service, name: secure, sectionName: a}]
  validation:
    hostname: c.test
    wellKnownCACertificates: System
---
kind: BackendTLSPolicy
metadata: {name: no-ca}
spec:
  targetRefs: [{group: "", kind: Service, name: secure, sectionName: b}]
  validation:
    hostname: a.test
    caCertificateRefs: [{group: "", kind: ConfigMap, name: missing}]
