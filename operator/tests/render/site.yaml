# Every kind that `render` reads, and one that it does not.
apiVersion: rota.dev/v1alpha1
kind: ProxyFleet
metadata:
  name: edge
spec:
  paused: false
  headerBufferPolicy: sso
  rolloutPolicy: careful
  workers: {count: 2}
  listeners:
    - {name: http, port: 8080}
---
apiVersion: rota.dev/v1alpha1
kind: HeaderBufferPolicy
metadata:
  name: sso
spec:
  initialSize: 4096
  largeBuffers: {size: 32Ki}
---
apiVersion: rota.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: careful
spec:
  workers: {pause: 1m30s}
  nodes: {maxConcurrent: 10%}
---
apiVersion: rota.dev/v1alpha1
kind: UpstreamPool
metadata:
  name: web
spec:
  backends:
    - service: {name: web, port: 80}
    - {address: "10.0.0.9:8080", weight: 2}
---
apiVersion: rota.dev/v1alpha1
kind: ProxyRoute
metadata:
  name: shop
spec:
  fleets: [edge]
  hosts: [shop.example.com]
  rules:
    - match: {pathPrefix: /api}
      pools: [{name: web}]
---
apiVersion: rota.dev/v1alpha1
kind: ProxyRoute
metadata:
  name: rest
spec:
  fleets: [edge]
  rules:
    - pools: [{name: web, weight: 3}]
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports: [{name: http, port: 80, targetPort: 8000}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports: [{name: http, port: 8000}]
endpoints:
  - addresses: [10.0.0.7]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unrelated
