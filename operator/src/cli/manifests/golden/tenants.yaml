kind: Gateway
metadata: {name: main}
spec:
  allowedListeners: {namespaces: {from: All}}
  gatewayClassName: rota
  listeners:
    - {name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}
---
kind: Namespace
metadata: {name: banned, labels: {banned: "yes"}}
---
kind: Gateway
metadata: {namespace: banned, name: own}
spec:
  gatewayClassName: rota
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: HTTPRoute
metadata: {namespace: banned, name: guest}
spec:
  parentRefs: [{namespace: default, name: main}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]
---
kind: HTTPRoute
metadata: {name: modest}
spec:
  parentRefs: [{name: main}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]
---
kind: HTTPRoute
metadata: {namespace: greedy, name: rules}
spec:
  parentRefs: [{namespace: default, name: main}]
  rules:
    - filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]
      matches:
        - {path: {value: /0}}
        - {path: {value: /1}}
        - {path: {value: /2}}
        - {path: {value: /3}}
        - {path: {value: /4}}
        - {path: {value: /5}}
        - {path: {value: /6}}
        - {path: {value: /7}}
        - {path: {value: /8}}
        - {path: {value: /9}}
        - {path: {value: /10}}
        - {path: {value: /11}}
        - {path: {value: /12}}
        - {path: {value: /13}}
        - {path: {value: /14}}
        - {path: {value: /15}}
        - {path: {value: /16}}
---
kind: Gateway
metadata: {namespace: greedy, name: ports}
spec:
  gatewayClassName: rota
  listeners:
    - {name: p1, port: 1, protocol: TCP}
    - {name: p2, port: 2, protocol: TCP}
    - {name: p3, port: 3, protocol: TCP}
    - {name: p4, port: 4, protocol: TCP}
    - {name: p5, port: 5, protocol: TCP}
    - {name: p6, port: 6, protocol: TCP}
    - {name: p7, port: 7, protocol: TCP}
    - {name: p8, port: 8, protocol: TCP}
    - {name: p9, port: 9, protocol: TCP}
---
# Its port counts towards its own namespace, and so greedy/ports has two too many.
kind: ListenerSet
metadata: {namespace: greedy, name: more}
spec:
  parentRef: {namespace: default, name: main}
  listeners: [{name: more, port: 81, protocol: HTTP}]
