kind: GatewayClass
metadata: {name: no-fleet}
spec:
  controllerName: rota.dev/gateway
  parametersRef: {group: rota.dev, kind: ProxyFleet, name: missing}
---
kind: GatewayClass
metadata: {name: foreign}
spec: {controllerName: example.com/other}
---
kind: Gateway
metadata: {name: foreign}
spec:
  gatewayClassName: foreign
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {name: no-fleet}
spec:
  gatewayClassName: no-fleet
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {name: certificates}
spec:
  gatewayClassName: rota
  listeners:
    - {name: own, port: 443, protocol: HTTPS, hostname: a.test, tls: {certificateRefs: [{name: tls}], options: {example.com/a: b}}}
    - {name: granted, port: 443, protocol: HTTPS, hostname: "*.test", tls: {certificateRefs: [{namespace: vault, name: open}]}}
    - {name: forbidden, port: 444, protocol: HTTPS, tls: {certificateRefs: [{namespace: vault, name: closed}]}}
    - {name: missing, port: 445, protocol: HTTPS, tls: {certificateRefs: [{name: missing}]}}
    - {name: other-kind, port: 446, protocol: HTTPS, tls: {certificateRefs: [{kind: Pod, name: tls}]}}
---
kind: Secret
metadata: {namespace: vault, name: open}
type: kubernetes.io/tls
stringData: {tls.crt: CERTIFICATE, tls.key: KEY}
---
kind: Secret
metadata: {namespace: vault, name: closed}
type: kubernetes.io/tls
stringData: {tls.crt: CERTIFICATE, tls.key: KEY}
---
kind: ReferenceGrant
metadata: {namespace: vault, name: open}
spec:
  from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: default}]
  to: [{group: "", kind: Secret, name: open}]
---
# A bad listener leaves the others alone.
kind: Gateway
metadata: {name: conflicts}
spec:
  gatewayClassName: rota
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: web, port: 81, protocol: HTTP}
    - {name: tcp, port: 81, protocol: TCP}
    - {name: udp, port: 53, protocol: UDP}
    - {name: kinds, port: 80, protocol: HTTP, hostname: b.test, allowedRoutes: {kinds: [{kind: TCPRoute}, {kind: GRPCRoute}]}}
---
kind: Gateway
metadata: {name: clients}
spec:
  gatewayClassName: rota
  tls:
    frontend:
      default: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}
      perPort:
        - port: 444
          tls: {validation: {mode: AllowInsecureFallback, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}
        - port: 445
          tls: {validation: {caCertificateRefs: [{group: "", kind: ConfigMap, name: missing}]}}
  listeners:
    - {name: strict, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
    - {name: lenient, port: 444, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
    - {name: no-ca, port: 445, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
---
kind: Gateway
metadata: {namespace: other, name: address}
spec:
  gatewayClassName: rota
  addresses: [{type: Hostname, value: a.test}]
  listeners:
    - {name: http, port: 80, protocol: HTTP}
---
kind: Gateway
metadata: {namespace: other, name: parameters}
spec:
  gatewayClassName: rota
  infrastructure: {parametersRef: {group: example.com, kind: Settings, name: a}}
  listeners:
    - {name: http, port: 80, protocol: HTTP}
