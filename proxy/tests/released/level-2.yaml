# Every field that config level 2 adds and that lowering drops, set to what is not its default.
backendAddresses: {requireAllow: true}
metrics: {detail: Namespace}
tracing: {collector: "127.0.0.1:1"}
routes:
  - name: web
    tls: {redirect: false, hsts: true}
    rules:
      - pools: [{name: web}]
        match: {mergeSlashes: true}
        bufferRequestBody: true
        proxyHeaders: IngressNginx
        skipAccessLog: true
        satisfy: Any
        limits: {bandwidth: {bytesPerSecond: 1000000}}
        cors: {allowOrigins: ["*"]}
        affinity: {cookie: pod}
        responseRewrite: {cookiePath: {from: /, to: /a/}}
        errorPages: {statuses: [404]}
        mirrors: [{pool: web, fraction: {numerator: 1}}]
        timeouts: {request: 1s}
        tracing: {enabled: false}
      - pools: [{name: web}]
        match: {cookies: [{name: a, value: b}], headers: [{name: c, value: d.*, regex: true}]}
      - pools: [{name: web}]
        match: {queryParams: [{name: a, value: b}]}
pools:
  web:
    loadBalancing: {algorithm: ConsistentHash, hashOn: {key: $uri, spread: 2}}
