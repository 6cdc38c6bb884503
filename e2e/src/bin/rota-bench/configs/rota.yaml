workers: {count: 1, threads: 1}
shutdownDelay: 0s
backendAddresses:
  allow: [127.0.0.0/8]
listeners:
  - {name: web, protocol: HTTP, port: @PORT@}
certificates:
  own: {chainFile: tls.pem, keyFile: tls.pem}
routes:
  - name: everything
    rules:
      - pools: [{name: origin}]
pools:
  origin:
    backends: [{address: "@ORIGIN@"}]
    connections: {max: 8192}
