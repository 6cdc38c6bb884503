# An ingress controller in one step: a fleet on ports 80 and 443 of a LoadBalancer, and the
# IngressClass rota. Pass this file to helm install with -f.
fleet:
  enabled: true
  name: edge
  spec:
    listeners:
      - {name: http, port: 8080, servicePort: 80}
      - {name: https, protocol: HTTPS, port: 8443, servicePort: 443}
    service:
      type: LoadBalancer

ingressClass:
  enabled: true
