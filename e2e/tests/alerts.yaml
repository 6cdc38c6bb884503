# Tests for `promtool test rules`. All is well for ten minutes, and then everything that has an
# alert goes wrong.
rule_files: [../../charts/rota/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rota_operator_leader', values: 1x9 0x20}
      - {series: 'rota_operator_silence_seconds', values: 1x9 60+60x20}
      - {series: 'rota_fleet_condition{fleet="edge",condition="Stalled"}', values: 0x9 1x20}
      - {series: 'rota_fleet_condition{fleet="edge",condition="Available"}', values: 1x9 0x20}
      - {series: 'rota_config_refused', values: 0x9 1x20}
      - {series: 'rota_ingress_problem{ingress="a/guarded",reason="NotServed"}', values: _x10 1x20}
      - {series: 'rota_ingress_problem{ingress="a/cors",reason="UnsupportedAnnotation"}', values: 1x30}
      - {series: 'rota_worker_crashes_total', values: 0x19 1x10}
      - {series: 'rota_route_responses_total{route="web",pool="web",class="2xx"}', values: 0+600x30}
      - {series: 'rota_route_responses_total{route="web",pool="web",class="5xx"}', values: 0+1x9 70+60x20}
      - {series: 'rota_pool_endpoints{pool="web",state="healthy"}', values: 1x9 0x20}
      - {series: 'rota_pool_queued_requests{pool="web"}', values: 0 3 0x7 3x20}
      - {series: 'rota_connections_shed_total', values: 0x9 1+5x20}
      - {series: 'rota_log_lines_dropped_total', values: 0x9 1+5x20}
      - {series: 'rota_certificate_expiry_timestamp_seconds{certificate="soon"}', values: 1210200x90}
      - {series: 'rota_certificate_expiry_timestamp_seconds{certificate="later"}', values: 9999999x90}
    promql_expr_test:
      - {eval_time: 9m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 29m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="RotaOperatorHasNoLeader"}', value: 1}
          - {labels: '{alertname="RotaProxyHasNoOperator"}', value: 1}
          - {labels: '{alertname="RotaFleetStalled"}', value: 1}
          - {labels: '{alertname="RotaNodesUnavailable"}', value: 1}
          - {labels: '{alertname="RotaConfigRefused"}', value: 1}
          - {labels: '{alertname="RotaWorkersCrash"}', value: 1}
          - {labels: '{alertname="RotaIngressNotServed"}', value: 1}
          - {labels: '{alertname="RotaRouteFails"}', value: 1}
          - {labels: '{alertname="RotaPoolIsDown"}', value: 1}
          - {labels: '{alertname="RotaRequestsQueue"}', value: 1}
          - {labels: '{alertname="RotaClientsTurnedAway"}', value: 1}
          - {labels: '{alertname="RotaLogLinesDropped"}', value: 1}
      - eval_time: 80m
        expr: count by (certificate) (ALERTS{alertstate="firing", alertname="RotaCertificateExpires"})
        exp_samples:
          - {labels: '{certificate="soon"}', value: 1}
  # Failures that the status of a response does not show.
  - interval: 1m
    input_series:
      - {series: 'rota_route_responses_total{route="grpc",class="2xx"}', values: 0+600x15}
      - {series: 'rota_route_failures_total{route="grpc",kind="grpc"}', values: 0+600x15}
      - {series: 'rota_route_failures_total{route="panics",kind="dropped"}', values: 0+600x15}
      - {series: 'rota_route_responses_total{route="seldom",class="2xx"}', values: 0+600x15}
      - {series: 'rota_route_failures_total{route="seldom",kind="cut"}', values: 0+6x15}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (route) (ALERTS{alertstate="firing", alertname="RotaRouteFails"})
        exp_samples:
          - {labels: '{route="grpc"}', value: 1}
          - {labels: '{route="panics"}', value: 1}
  # A full pool has an alert of its own.
  - interval: 1m
    input_series:
      - {series: 'rota_overload_refusals_total{limit="memory"}', values: 0+5x20}
      - {series: 'rota_overload_refusals_total{limit="queue.size"}', values: 0+5x20}
    promql_expr_test:
      - eval_time: 10m
        expr: count by (limit) (ALERTS{alertstate="firing", alertname="RotaClientsTurnedAway"})
        exp_samples:
          - {labels: '{limit="memory"}', value: 1}
