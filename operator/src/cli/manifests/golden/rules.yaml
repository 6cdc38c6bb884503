kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: rota
  listeners:
    - {name: http, port: 8080, protocol: HTTP}
---
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: main}]
  rules:
    - name: api
      matches:
        - path: {type: Exact, value: /a}
          method: POST
        - path: {type: RegularExpression, value: "/b/[0-9]+"}
          headers: [{name: X-A, value: one}, {name: x-a, value: ignored}]
          queryParams: [{type: RegularExpression, name: page, value: "[0-9]"}]
      timeouts: {request: 1m30s, backendRequest: 500ms}
      backendRefs: [{name: web, port: 80}]
    - matches: [{path: {value: /old}}]
      filters:
        - {type: RequestRedirect, requestRedirect: {statusCode: 308, path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}
    - filters:
        - {type: URLRewrite, urlRewrite: {hostname: inner.test, path: {type: ReplaceFullPath, replaceFullPath: /x}}}
        - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: A, value: $host}], remove: [B]}}
        - {type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, percent: 10}}
        - {type: RequestMirror, requestMirror: {backendRef: {name: missing, port: 80}}}
        - {type: CORS, cors: {allowOrigins: ["https://*.test:443"], allowMethods: [PUT]}}
      backendRefs:
        - name: web
          port: 80
          filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: C, value: $host}]}}]
---
kind: GRPCRoute
metadata: {name: grpc}
spec:
  parentRefs: [{name: main}]
  hostnames: [grpc.test]
  rules:
    - matches:
        - method: {service: shop.Cart, method: Add}
        - method: {service: shop.Cart}
        - method: {type: RegularExpression, method: "^Get$|^[^G]et$"}
      backendRefs: [{name: web, port: 80}]
---
# A rule whose policy is missing is closed. The other rules serve.
kind: HTTPRoute
metadata: {name: extended}
spec:
  parentRefs: [{name: main}]
  hostnames: [extended.test]
  rules:
    - matches: [{path: {value: /staff}}]
      filters: [{type: ExtensionRef, extensionRef: {group: rota.dev, kind: RoutePolicy, name: staff}}]
      backendRefs: [{name: web, port: 80}]
    - matches: [{path: {value: /missing}}]
      filters: [{type: ExtensionRef, extensionRef: {group: rota.dev, kind: RoutePolicy, name: missing}}]
      backendRefs: [{name: web, port: 80}]
    - matches: [{path: {type: RegularExpression, value: "("}}]
      backendRefs: [{name: web, port: 80}]
    - matches: [{path: {value: /foreign}}]
      filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Auth, name: staff}}]
      backendRefs: [{name: web, port: 80}]
---
kind: RoutePolicy
metadata: {name: staff}
spec: {allowClients: [10.0.0.0/8]}
---
# An invalid condition closes a rule with a policy, and only drops one without.
kind: HTTPRoute
metadata: {name: conditions}
spec:
  parentRefs: [{name: main}]
  hostnames: [conditions.test, xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx.test]
  rules:
    - matches: [{path: {value: /open}, headers: &bad [{type: RegularExpression, name: A, value: "(?!a)b"}]}]
      backendRefs: [{name: web, port: 80}]
    - matches: [{path: {value: /staff}, headers: *bad}]
      filters: [{type: ExtensionRef, extensionRef: {group: rota.dev, kind: RoutePolicy, name: staff}}]
      backendRefs: [{name: web, port: 80}]
    - backendRefs: [{name: web, port: 80}]
