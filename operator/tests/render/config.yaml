version: 1
workers:
  count: 2
rollout:
  pause: 90s
shutdownDelay: 5s
listeners:
- name: http
  protocol: HTTP
  port: 8080
  idleTimeout: 75s
  headerBuffers:
    initialSize: 4Ki
    largeBuffers:
      size: 32Ki
routes:
- name: default/rest
  rules:
  - pools:
    - name: default/web
      weight: 3
- name: default/shop
  hosts:
  - shop.example.com
  rules:
  - match:
      pathPrefix: /api
    pools:
    - name: default/web
      weight: 1
pools:
  default/web:
    backends:
    - service: default/web:80
      weight: 1
    - address: 10.0.0.9:8080
      weight: 2
endpoints:
  default/web:80:
  - address: 10.0.0.7:8000
