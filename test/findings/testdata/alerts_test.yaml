# For "promtool test rules". Each test has a series that must fire and a near
# miss, and lists all that fires.
rule_files: [../../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica down is no outage, and no ready replica is
    interval: 1m
    input_series:
      - {series: 'up{job="breakwater", instance="a"}', values: 0x30 stale}
      - {series: 'up{job="breakwater", instance="b"}', values: 1x30 stale}
      - {series: 'breakwater_ready{job="breakwater", instance="b"}', values: 1x15 0x14 stale}
    promql_expr_test:
      - {expr: &firing 'count without (job, alertstate) (ALERTS{alertstate="firing"})', eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 25m, exp_samples: &down [{labels: '{alertname="BreakwaterDown", severity="critical"}', value: 1}]}
      - {expr: *firing, eval_time: 50m, exp_samples: *down}
      - {expr: *firing, eval_time: 8h, exp_samples: *down}
  - name: one release of two loses all its pods
    interval: 1m
    input_series:
      - {series: 'up{job="breakwater", service="one", instance="a"}', values: 1x60}
      - {series: 'breakwater_ready{job="breakwater", service="one", instance="a"}', values: 1x60}
      - {series: 'up{job="breakwater", service="two", instance="b"}', values: 1x20 stale}
      - {series: 'breakwater_ready{job="breakwater", service="two", instance="b"}', values: 1x20 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 50m, exp_samples: [{labels: '{alertname="BreakwaterDown", service="two", severity="critical"}', value: 1}]}
  - name: a routed cluster fires if no replica serves it
    interval: 1m
    input_series:
      - &up {series: 'up{job="breakwater"}', values: 1x120}
      - &ready {series: 'breakwater_ready{job="breakwater"}', values: 1x120}
      - {series: 'breakwater_cluster_state{instance="a", cluster="lost", routed="true", state="unreachable"}', values: 1x20}
      - {series: 'breakwater_cluster_state{instance="b", cluster="lost", routed="true", state="idle"}', values: 1x20}
      - {series: 'breakwater_cluster_state{instance="a", cluster="direct", routed="false", state="unusable"}', values: 1x20}
      - {series: 'breakwater_cluster_state{instance="a", cluster="unused", routed="true", state="idle"}', values: 1x20}
      - {series: 'breakwater_cluster_state{instance="a", cluster="moved", routed="true", state="unreachable"}', values: 1x20}
      - {series: 'breakwater_cluster_state{instance="b", cluster="moved", routed="true", state="serving"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="BreakwaterClusterNotServed", cluster="lost", severity="critical"}', value: 1}]}
  - name: a replica that only forwards fires, though another serves
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_forwarding_only{instance="a"}', values: 1x10}
      - {series: 'breakwater_forwarding_only{instance="b"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="BreakwaterOnlyForwarding", severity="warning"}', value: 1}]}
  - name: a finding fires once for all replicas, and only if it lasts
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_findings{instance="a", rule="shadowed-crd", severity="error"}', values: 1x70 0x20}
      - {series: 'breakwater_findings{instance="b", rule="shadowed-crd", severity="error"}', values: 1x70 0x20}
      - {series: 'breakwater_findings{instance="a", rule="webhook-unreachable", severity="error"}', values: 0x58 1x7 0x20}
      - {series: 'breakwater_findings{instance="a", rule="hot-loop", severity="warning"}', values: 1x70 0x20}
      - {series: 'breakwater_findings{instance="a", rule="heavy-crds", severity="info"}', values: 1x90}
      - {series: 'breakwater_rule_unchecked{instance="a", rule="frozen-openapi"}', values: 1x70 0x20}
      - {series: 'breakwater_rule_unchecked{instance="a", rule="webhook-self-blocking"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="BreakwaterErrorFinding", rule="shadowed-crd", severity="warning"}', value: 1}
          - {labels: '{alertname="BreakwaterWarningFinding", rule="hot-loop", severity="info"}', value: 1}
          - {labels: '{alertname="BreakwaterRuleNotChecked", rule="frozen-openapi", severity="info"}', value: 1}
      - {expr: *firing, eval_time: 80m, exp_samples: []}
    alert_rule_test:
      - alertname: BreakwaterErrorFinding
        eval_time: 20m
        exp_alerts:
          - exp_labels: {rule: shadowed-crd, severity: warning}
            exp_annotations:
              summary: The cluster has a shadowed-crd fault.
              description: Breakwater may be hiding it from agents. "breakwater status --findings" gives the cause and the remedy.
  - name: a forwarded delete fires at once, and a refused one does not
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_kept_deletes_total{action="denied"}', values: 0+1x30}
      - {series: 'breakwater_kept_deletes_total{action="warned"}', values: 0x10 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="BreakwaterKeptObjectDeleted", severity="warning"}', value: 1}]}
  - name: a few failures are quiet, and an outage is not
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_document_age_seconds{document="discovery"}', values: 4x30 60+60x30}
      - {series: 'breakwater_document_requests_total{document="discovery", result="current"}', values: 0+100x61}
      - {series: 'breakwater_stale_replies_total{document="discovery"}', values: 0+5x30 200+50x30}
      - {series: 'breakwater_upstream_errors_total{reason="unreachable"}', values: 0+1x30 42+12x30}
      - {series: 'breakwater_forwarded_requests_total{verb="get", code="200"}', values: 0+100x61}
      - {series: 'breakwater_forward_errors_total', values: 0+1x30 80+50x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="BreakwaterDocumentsOld", document="discovery", severity="warning"}', value: 1}
          - {labels: '{alertname="BreakwaterStaleReplies", severity="warning"}', value: 1}
          - {labels: '{alertname="BreakwaterUpstreamErrors", reason="unreachable", severity="warning"}', value: 1}
          - {labels: '{alertname="BreakwaterForwardErrors", severity="critical"}', value: 1}
  - name: a replica that stays over nine tenths full fires, and a passing peak or a full buffer does not
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_memory_budget_used_bytes{part="open"}', values: 89x10 99x5 89x13 91x30}
      - {series: 'breakwater_memory_budget_limit_bytes{part="open"}', values: 100x61}
      - {series: 'breakwater_memory_budget_used_bytes{part="buffers"}', values: 100x61}
      - {series: 'breakwater_memory_budget_limit_bytes{part="buffers"}', values: 100x61}
    promql_expr_test:
      - {expr: *firing, eval_time: 16m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="BreakwaterNearlyFull", severity="warning"}', value: 1}]}
  - name: a certificate with six days left fires, and one with eight does not
    interval: 1m
    input_series:
      - *up
      - *ready
      - {series: 'breakwater_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 518400x70}
      - {series: 'breakwater_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 691200x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="BreakwaterCertificateExpiring", certificate="serving", severity="warning"}', value: 1}]
