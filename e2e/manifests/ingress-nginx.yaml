# What a cluster with ingress-nginx has. The controller itself does not run. The test puts its
# namespace in place of the capitals.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  labels: &labels {app.kubernetes.io/name: ingress-nginx}
spec:
  replicas: 0
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: controller
          image: ingress-nginx
          args:
            - /nginx-ingress-controller
            - --configmap=$(POD_NAMESPACE)/controller
            - --tcp-services-configmap=$(POD_NAMESPACE)/streams
---
apiVersion: v1
kind: Service
metadata:
  name: controller
  labels: {app.kubernetes.io/name: ingress-nginx}
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: ingress-nginx}
  ports: [{name: http, port: 80}, {name: https, port: 443}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: controller
  labels: {app.kubernetes.io/name: ingress-nginx}
data:
  add-headers: OWN/headers
  allow-snippet-annotations: "true"
  limit-req-status-code: "429"
  proxy-body-size: 1k
---
apiVersion: v1
kind: ConfigMap
metadata: {name: headers}
data: {X-Frame-Options: DENY}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: streams}
data: {"5432": "OWN/web:80"}
---
apiVersion: v1
kind: Secret
metadata: {name: users}
stringData: {auth: "ann:{PLAIN}pw"}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/auth-url: http://web.OWN.svc.cluster.local/check
    nginx.ingress.kubernetes.io/enable-cors: "true"
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: admin
  annotations:
    nginx.ingress.kubernetes.io/auth-secret: users
    nginx.ingress.kubernetes.io/auth-type: basic
spec:
  ingressClassName: nginx
  rules:
    - host: shop.test
      http: {paths: [{path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: api
  annotations:
    kubernetes.io/ingress.class: nginx
    nginx.ingress.kubernetes.io/configuration-snippet: 'more_set_headers "X-Api: $host";'
    nginx.ingress.kubernetes.io/limit-rpm: "1"
    nginx.ingress.kubernetes.io/rewrite-target: /$1
spec:
  rules:
    - host: api.test
      http: {paths: [{path: /v1/(.*), pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
