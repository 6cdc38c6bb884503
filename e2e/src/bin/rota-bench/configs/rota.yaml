workers: {count: 1, threads: 1}
shutdownDelay: 0s
backendAddresses:
  allow: [127.0.0.0/8]
listeners:
  - {name: http, port: @PORT@}
routes:
  - name: everything
    rules:
      - pools: [{name: origin}]
pools:
  origin:
    backends: [{address: "@ORIGIN@"}]
