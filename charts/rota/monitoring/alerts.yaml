groups:
  - name: rota
    rules:
      - alert: RotaOperatorHasNoLeader
        expr: absent(rota_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator leads, so changes to routes and endpoints do not reach the proxies.
      - alert: RotaProxyHasNoOperator
        expr: rota_operator_silence_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No operator has contacted the proxy on {{ $labels.node }} for {{ $value | humanizeDuration }}, so its endpoints are going stale.
      - alert: RotaFleetStalled
        expr: max by (fleet) (rota_fleet_condition{condition="Stalled"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The fleet {{ $labels.fleet }} will not become Ready unaided. Its status says why.
      - alert: RotaNodesUnavailable
        expr: max by (fleet) (rota_fleet_condition{condition="Available"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some nodes of the fleet {{ $labels.fleet }} do not serve.
      - alert: RotaConfigRefused
        expr: rota_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.node }} refuses its config, and serves an older one.
      - alert: RotaWorkersCrash
        expr: increase(rota_worker_crashes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker of the fleet {{ $labels.fleet }} has crashed on {{ $labels.node }}.
      - alert: RotaIngressNotServed
        expr: |
          max by (fleet, ingress, reason)
            (rota_ingress_problem{reason=~"NotServed|HostTaken|NamespaceNotAllowed|NamespaceTooLarge"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some host of the Ingress {{ $labels.ingress }} is not served ({{ $labels.reason }}). Its Events say why.
      - alert: RotaRouteFails
        expr: |
          sum by (fleet, route) (rate(rota_route_responses_total{class="5xx"}[5m]) or rate(rota_route_failures_total[5m]))
            / (sum by (fleet, route) (rate(rota_route_responses_total[5m]) or rate(rota_route_failures_total{kind="dropped"}[5m])) > 0.1)
            > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The route {{ $labels.route }} fails {{ $value | humanizePercentage }} of its requests.
      - alert: RotaPoolIsDown
        expr: |
          max by (fleet, pool) (rota_pool_endpoints{state="healthy"}) == 0
            and sum by (fleet, pool) (rate(rota_route_responses_total{class="5xx"}[5m]) or rate(rota_route_failures_total[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The pool {{ $labels.pool }} gets requests, and has no healthy endpoint.
      - alert: RotaRequestsQueue
        expr: sum by (fleet, pool) (rota_pool_queued_requests) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests keep waiting for the pool {{ $labels.pool }}. Raise its connections.max, or add endpoints.
      - alert: RotaClientsTurnedAway
        expr: >-
          sum by (fleet, node, limit) (rate(rota_overload_refusals_total{limit=~"maxConnections|descriptors|memory"}[5m])) > 0
          or on (fleet, node) sum by (fleet, node) (rate(rota_connections_shed_total[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy on {{ $labels.node }} turns clients away, for lack of {{ or $labels.limit "connections" }}. Its log says who has the most.
      - alert: RotaCertificateExpires
        expr: min by (fleet, certificate) (rota_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.certificate }} expires within 14 days.
      - alert: RotaLogLinesDropped
        expr: sum by (fleet, node) (rate(rota_log_lines_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: The output of the proxy on {{ $labels.node }} is not read as fast as it is written.
