apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  namespace: ingress-nginx
spec:
  template:
    metadata: {labels: {app: renamed}}
    spec:
      containers:
        - name: controller
          args:
            - /nginx-ingress-controller
            - --configmap=$(POD_NAMESPACE)/controller
            - --tcp-services-configmap=$(POD_NAMESPACE)/streams
            - --default-ssl-certificate
            - certs/wildcard
            - --enable-ssl-passthrough
---
apiVersion: v1
kind: Service
metadata:
  name: controller
  namespace: ingress-nginx
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-scheme: internal
    service.beta.kubernetes.io/aws-load-balancer-eip-allocations: eipalloc-1
    external-dns.alpha.kubernetes.io/hostname: lb.example.com
spec:
  type: LoadBalancer
  selector: {app: renamed}
  loadBalancerIP: 192.0.2.1
  loadBalancerSourceRanges: [10.0.0.0/8]
  externalTrafficPolicy: Local
  ports: [{name: http, port: 80}, {name: https, port: 443}, {name: db, port: 5432}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: controller, namespace: ingress-nginx}
data:
  add-headers: ingress-nginx/headers
  allow-snippet-annotations: "true"
  enable-opentelemetry: "true"
  global-auth-url: http://sso.auth.svc/check
  otel-sampler: TraceIdRatioBased
  otel-sampler-ratio: "0.25"
  otlp-collector-host: collector.monitoring.svc
  proxy-body-size: 50m
  proxy-read-timeout: 600
  proxy-real-ip-cidr: 10.0.0.0/8, 172.16.0.1,
  use-forwarded-headers: true
  use-proxy-protocol: "true"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: headers, namespace: ingress-nginx}
data:
  X-Motto: say "hi"; deny all
---
apiVersion: v1
kind: ConfigMap
metadata: {name: streams, namespace: ingress-nginx}
data:
  "5432": db/postgres:5432
  "6379": db/gone:6379
---
apiVersion: v1
kind: Service
metadata: {name: postgres, namespace: db}
spec: {ports: [{port: 5432}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  namespace: shop
  annotations:
    nginx.ingress.kubernetes.io/auth-type: basic
    nginx.ingress.kubernetes.io/auth-secret: users
spec:
  ingressClassName: nginx
  tls: [{hosts: [shop.example.com]}]
  rules:
    - host: shop.example.com
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
    - host: example.com
      http: {paths: [{path: /shop, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: blog
  namespace: news
  annotations: {kubernetes.io/ingress.class: nginx}
spec:
  rules:
    - host: example.com
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: gone, port: {number: 80}}}}]}
