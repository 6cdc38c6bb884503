version: 1
workers: {count: 2, threads: 2, pinning: Affinity}
rollout: {drainTimeout: 1s, lingerTimeout: 1m30s, maxLingering: 2, readyTimeout: 20s, pause: 250ms}
shutdownDelay: 1s
trustedProxies: [10.0.0.0/8]
maxConnections: 1000
backendAddresses: {allow: [127.0.0.0/8], deny: ["fd00::/8"]}
resolver: {servers: ["127.0.0.1:5353"], search: [a.test], ndots: 2, timeout: 1s}
listeners:
  - name: http
    protocol: HTTP
    port: 8080
    idleTimeout: 10s
    proxyProtocol: {from: [10.0.0.0/8]}
    headerBuffers:
      initialSize: 1Ki
      largeBuffers: {count: 4, size: 8192}
      accounting: Packed
      maxFields: 100
      readTimeout: 5s
      maxResponseHeadSize: 1Mi
  - {name: https, protocol: HTTPS, port: 8443, defaultCertificate: shop/tls}
  - name: egress
    protocol: ForwardProxy
    port: 3128
    forward: {clients: [10.0.0.0/8], hosts: ["*.a.test"], ports: [80], allowedRanges: [10.1.0.0/16], reuse: Shared}
routes:
  - name: shop/web
    listeners: [http]
    hosts: [a.test, "*.a.test"]
    tls: {certificate: shop/tls, redirect: false}
    rules:
      - {match: {path: /a}, pools: [{name: shop/web, weight: 2}]}
      - {match: {pathPrefix: /b}, unavailable: closed}
      - match: {pathRegex: /c/(.*), methods: [GET], headers: [{name: A, value: "1"}]}
        pools: [{name: shop/calls}]
        rewrite: {path: /$1, host: b.test}
        requestHeaders: {set: {A: "1"}, add: {B: "2"}, remove: [C]}
        responseHeaders: {set: {A: "1"}}
        maxBodySize: 1Mi
        allowClients: [10.0.0.0/8]
      - {match: {pathPrefix: /d}, redirect: {scheme: https, host: b.test, port: 8443, pathPrefix: /e, status: 301}}
      - respond: {status: 404, body: none}
pools:
  shop/calls:
    backends: [{service: "shop/web:80", serverName: web.shop.svc}]
    protocol: HTTP2
    tls: {serverName: a.test, caFile: tls.pem, clientCertificate: {chainFile: tls.pem, keyFile: tls.pem}}
  shop/web:
    backends:
      - {service: "shop/web:80", weight: 3}
      - {address: "standby.test:80", backup: true, setHeaders: {Host: standby.test}}
    protocol: HTTP1
    loadBalancing: {algorithm: ConsistentHash, hashOn: {clientIP: true}}
    connections: {min: 1, max: 2, idleTimeout: 1s, maxRequests: 3, reuse: Shared}
    pipelining: {depth: 2, maxWait: 2s}
    queue: {size: 1, timeout: 1s}
    timeouts: {connect: 1s, response: 1s}
    retries: {max: 1, timeout: 1s, onStatus: [503], replayBuffer: 1Ki}
    idempotence: [{method: POST, prefix: /search, idempotent: true}]
    healthCheck:
      {path: /, interval: 1s, timeout: 1s, healthyThreshold: 1, unhealthyThreshold: 1, expectStatus: [204], expectBody: ok}
    ejection: {consecutiveFailures: 1, duration: 1s}
certificates:
  shop/tls: {chainFile: tls.pem, keyFile: tls.pem}
endpoints:
  shop/web:80: [{address: "10.0.0.1:8080"}, {address: "[fd00::1]:8080", terminating: true}]
