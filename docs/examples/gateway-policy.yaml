# Adds /api to the Gateway of gateway.yaml, with warm backend connections and a rate limit.
apiVersion: rota.dev/v1alpha1
kind: UpstreamPool
metadata:
  name: api
spec:
  backends:
    - service: {name: web, port: 80}
  connections: {min: 2}
---
apiVersion: rota.dev/v1alpha1
kind: RoutePolicy
metadata:
  name: api-limit
spec:
  limits:
    rates:
      - {requests: 60, per: Minute, burst: 10}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop-api
spec:
  parentRefs: [{name: shop, sectionName: https}]
  hostnames: [shop.example.com]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /api}
      filters:
        - type: ExtensionRef
          extensionRef: {group: rota.dev, kind: RoutePolicy, name: api-limit}
      backendRefs:
        - {group: rota.dev, kind: UpstreamPool, name: api}
