# A Gateway that serves the Service `web` at https://shop.example.com, and redirects HTTP to HTTPS.
# It needs the CRDs of Gateway API, the chart's GatewayClass, and a certificate:
#   kubectl create secret tls shop-tls --cert shop.crt --key shop.key
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shop
spec:
  gatewayClassName: rota
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - name: https
      protocol: HTTPS
      port: 443
      hostname: shop.example.com
      tls:
        certificateRefs: [{name: shop-tls}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop-redirect
spec:
  parentRefs: [{name: shop, sectionName: http}]
  hostnames: [shop.example.com]
  rules:
    - filters:
        - type: RequestRedirect
          requestRedirect: {scheme: https, statusCode: 301}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
spec:
  parentRefs: [{name: shop, sectionName: https}]
  hostnames: [shop.example.com]
  rules:
    - backendRefs: [{name: web, port: 80}]
