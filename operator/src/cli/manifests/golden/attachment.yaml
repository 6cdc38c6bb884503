kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: rota
  listeners:
    - {name: exact, port: 80, protocol: HTTP, hostname: a.shop.test}
    - {name: wildcard, port: 80, protocol: HTTP, hostname: "*.shop.test"}
    - {name: teams, port: 81, protocol: HTTP, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: "yes"}}}}}
---
kind: Namespace
metadata: {name: team, labels: {team: "yes"}}
---
kind: HTTPRoute
metadata: {name: intersection}
spec:
  parentRefs: [{name: main, port: 80}]
  hostnames: [b.shop.test, elsewhere.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: HTTPRoute
metadata: {name: section}
spec:
  parentRefs: [{name: main, sectionName: exact}, {name: main, sectionName: missing}, {name: foreign}]
  hostnames: ["*.test"]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: HTTPRoute
metadata: {name: no-host}
spec:
  parentRefs: [{name: main}]
  hostnames: [elsewhere.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: HTTPRoute
metadata: {name: no-port}
spec:
  parentRefs: [{name: main, port: 82}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: TCPRoute
metadata: {name: other-kind}
spec:
  parentRefs: [{name: main}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
kind: HTTPRoute
metadata: {namespace: team, name: selected}
spec:
  parentRefs: [{namespace: default, name: main}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]
---
kind: HTTPRoute
metadata: {namespace: other, name: unselected}
spec:
  parentRefs: [{namespace: default, name: main}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]
