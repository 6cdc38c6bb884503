version: 1
workers: {count: 2, threads: 2, pinning: Affinity}
rollout: {drainTimeout: 1s, lingerTimeout: 1m30s, maxLingering: 2, readyTimeout: 20s, pause: 250ms}
shutdownDelay: 1s
backendAddresses: {allow: [127.0.0.0/8], deny: ["fd00::/8"]}
resolver: {servers: ["127.0.0.1:5353"], search: [a.test], ndots: 2, timeout: 1s}
listeners:
  - name: http
    protocol: HTTP
    port: 8080
    idleTimeout: 10s
    headerBuffers:
      initialSize: 1Ki
      largeBuffers: {count: 4, size: 8192}
      accounting: Packed
      maxFields: 100
      readTimeout: 5s
      maxResponseHeadSize: 1Mi
  - name: egress
    protocol: ForwardProxy
    port: 3128
    forward: {clients: [10.0.0.0/8], hosts: ["*.a.test"], ports: [80], allowedRanges: [10.1.0.0/16], reuse: Shared}
routes:
  - name: shop/web
    listeners: [http]
    hosts: [a.test, "*.a.test"]
    rules:
      - {match: {path: /a}, pools: [{name: shop/web, weight: 2}]}
      - {match: {pathPrefix: /b}, unavailable: closed}
pools:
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
endpoints:
  shop/web:80: [{address: "10.0.0.1:8080"}, {address: "[fd00::1]:8080", terminating: true}]
