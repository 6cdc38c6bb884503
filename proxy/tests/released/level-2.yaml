# Every field that config level 2 adds, set to what is not its default.
backendAddresses: {requireAllow: true}
metrics: {detail: Namespace}
routes:
  - name: web
    tls: {redirect: false, hsts: true}
    rules:
      - pools: [{name: web}]
        match: {mergeSlashes: true}
        bufferRequestBody: true
        proxyHeaders: IngressNginx
        skipAccessLog: true
