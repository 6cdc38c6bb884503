# For `rota-operator render`: a proxy on port 8080 in front of a server on this machine's port 8000.
apiVersion: rota.dev/v1alpha1
kind: ProxyFleet
metadata:
  name: local
spec:
  listeners:
    - {name: http, port: 8080}
  backendAddresses:
    allow: [127.0.0.0/8]           # loopback is refused unless it is allowed
---
apiVersion: rota.dev/v1alpha1
kind: UpstreamPool
metadata:
  name: local
spec:
  backends:
    - address: 127.0.0.1:8000
---
apiVersion: rota.dev/v1alpha1
kind: ProxyRoute
metadata:
  name: local
spec:
  fleets: [local]
  rules:
    - pools:
        - name: local
