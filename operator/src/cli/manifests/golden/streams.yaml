kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: rota
  listeners:
    - {name: passed, port: 443, protocol: TLS, hostname: "*.passed.test", tls: {mode: Passthrough}}
    - {name: ended, port: 443, protocol: TLS, hostname: ended.test, tls: {mode: Terminate, certificateRefs: [{name: tls}]}}
    - {name: tcp, port: 5432, protocol: TCP}
---
kind: TLSRoute
metadata: {name: both}
spec:
  parentRefs: [{name: main}]
  hostnames: [a.passed.test, ended.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: TLSRoute
metadata: {name: no-backend}
spec:
  parentRefs: [{name: main}]
  hostnames: [b.passed.test]
  rules: [{backendRefs: [{name: missing, port: 80}]}]
---
kind: TCPRoute
metadata: {name: z-older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: main}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: TCPRoute
metadata: {name: a-newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  parentRefs: [{name: main}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
