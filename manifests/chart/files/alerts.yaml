# Prometheus rules for Breakwater. docs/monitoring.md says what to do about each.
# Replicas see the same cluster, so alerts about the cluster drop instance and pod.
groups:
  - name: breakwater
    rules:
      - alert: BreakwaterDown
        # A release whose pods are gone has no series, so this compares with the releases of the last hours.
        expr: |
          group without (instance, pod) (last_over_time(up{job="breakwater"}[6h]))
            unless group without (instance, pod) (breakwater_ready{job="breakwater"} == 1)
            or absent_over_time(up{job="breakwater"}[6h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A Breakwater release has no ready replica.
          description: Agents that point at it reach no cluster, though Applications may still look healthy. "breakwater disconnect argocd" points Argo CD back.
      - alert: BreakwaterClusterNotServed
        expr: |
          group without (instance, pod, state, routed) (breakwater_cluster_state{routed="true", state=~"unusable|unreachable"})
            unless group without (instance, pod, state, routed) (breakwater_cluster_state{state="serving"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster {{ $labels.cluster }} is routed to Breakwater, and no replica serves it.
          description: Its Applications may still look healthy. "breakwater status" gives the cause.
      - alert: BreakwaterOnlyForwarding
        expr: max without (instance, pod) (breakwater_forwarding_only) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A replica only forwards{{ with $labels.cluster }} to {{ . }}{{ end }}, and so protects agents from no broken API.
          description: It has crashed, failed or run short of memory, or its own account is refused. "breakwater status" gives the cause.
      - alert: BreakwaterErrorFinding
        expr: max without (instance, pod) (breakwater_findings{severity="error"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The cluster{{ with $labels.cluster }} {{ . }}{{ end }} has a {{ $labels.rule }} fault.
          description: Breakwater may be hiding it from agents. "breakwater status --findings" gives the cause and the remedy.
      - alert: BreakwaterWarningFinding
        expr: max without (instance, pod) (breakwater_findings{severity="warning", rule!="kept-hook"}) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: The cluster{{ with $labels.cluster }} {{ . }}{{ end }} has a {{ $labels.rule }} warning.
          description: '"breakwater status --findings" gives the cause and the remedy.'
      - alert: BreakwaterKeptObjectDeleted
        expr: sum without (instance, pod, action) (increase(breakwater_kept_deletes_total{action="warned"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: An object that is marked to be kept was deleted.
          description: Breakwater's log names it. Restore it before its pods restart.
      - alert: BreakwaterRuleNotChecked
        expr: min without (instance, pod) (breakwater_rule_unchecked{rule!="webhook-self-blocking"}) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: The rule {{ $labels.rule }} cannot see all that it needs.
          description: Its fault may be present with no alert. The finding not-checked.{{ $labels.rule }} says why.
      - alert: BreakwaterDocumentsOld
        expr: breakwater_document_age_seconds > 120
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: The API server has stopped confirming the {{ $labels.document }} document.
          description: Known callers get the last good one until --access-grace runs out.
      - alert: BreakwaterStaleReplies
        expr: |
          sum without (instance, pod, document) (rate(breakwater_stale_replies_total[10m]))
            / sum without (instance, pod, document, result) (rate(breakwater_document_requests_total[10m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of documents are served without the API server's confirmation.
          description: The API server is slow or failing, so agents may miss new kinds.
      - alert: BreakwaterUpstreamErrors
        expr: sum without (instance, pod) (rate(breakwater_upstream_errors_total[5m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Breakwater's own requests keep failing ({{ $labels.reason }}).
          description: Its log names the path and the error.
      - alert: BreakwaterForwardErrors
        expr: |
          sum without (instance, pod) (rate(breakwater_forward_errors_total[5m]))
            / sum without (instance, pod, verb, code) (rate(breakwater_forwarded_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of forwarded requests get no answer from the API server.
          description: Check the API server, and the network between it and Breakwater.
      - alert: BreakwaterNearlyFull
        expr: |
          max without (instance, pod, part) (
            breakwater_memory_budget_used_bytes{part="open"} / breakwater_memory_budget_limit_bytes{part="open"}) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A Breakwater replica has under a tenth of its memory left for watches.
          description: When none is left, new watches wait. Raise resources.limits.memory.
      - alert: BreakwaterCertificateExpiring
        expr: min without (instance, pod) (breakwater_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Breakwater's {{ $labels.certificate }} certificate expires within a week.
          description: Agents will refuse the front once it does.
