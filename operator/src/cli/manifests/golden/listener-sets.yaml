kind: Gateway
metadata: {name: open}
spec:
  gatewayClassName: rota
  allowedListeners: {namespaces: {from: Same}}
  listeners:
    - {name: http, port: 80, protocol: HTTP, hostname: a.test}
---
kind: Gateway
metadata: {name: closed}
spec:
  gatewayClassName: rota
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: ListenerSet
metadata: {name: older, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRef: {name: open}
  listeners:
    - {name: b, port: 80, protocol: HTTP, hostname: b.test}
    - {name: tcp, port: 80, protocol: TCP}   # Only this one loses.
    - {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
---
# It loses to the Gateway and to the older set.
kind: ListenerSet
metadata: {name: newer, creationTimestamp: "2021-01-01T00:00:00Z"}
spec:
  parentRef: {name: open}
  listeners:
    - {name: a, port: 80, protocol: HTTP, hostname: a.test}
    - {name: b, port: 80, protocol: HTTP, hostname: b.test}
    - {name: tcp, port: 443, protocol: TCP}
---
kind: ListenerSet
metadata: {name: unwanted, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRef: {name: closed}
  listeners:
    - {name: c, port: 81, protocol: HTTP}
---
kind: ListenerSet
metadata: {namespace: other, name: outsider, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  parentRef: {namespace: default, name: open}
  listeners:
    - {name: c, port: 81, protocol: HTTP}
---
kind: HTTPRoute
metadata: {name: to-set}
spec:
  parentRefs: [{kind: ListenerSet, name: older, sectionName: b}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: HTTPRoute
metadata: {name: to-gateway}
spec:
  parentRefs: [{name: open}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
