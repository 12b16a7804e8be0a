# Prometheus rules for capz-rs. docs/monitoring.md describes the metrics.
groups:
  - name: capz
    rules:
      - alert: CapzHasNoLeader
        expr: absent(leader_election_master_status{name="controller-leader-election-capz"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No capz manager is the leader, so no cluster is being reconciled.
      - alert: CapzClusterIsStuck
        expr: max by (cluster_namespace, cluster_name) (capz_cluster_state{state="Stuck"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cluster is stuck. `capz status {{ $labels.cluster_name }} -n {{ $labels.cluster_namespace }}` says why.
      - alert: CapzIsRefusedByAzure
        expr: sum by (resource) (increase(azure_successful_requests_total{responseCode=~"401|403"}[15m])) > 0 or sum by (resource) (increase(azure_successful_requests_total{resource="login", responseCode="400"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Azure refuses an identity for {{ $labels.resource }}. `capz status` names the cluster.
      - alert: CapzCannotReachAzure
        expr: sum(increase(azure_failed_requests_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Requests to Azure get no response. Check DNS, firewalls and the proxy.
      - alert: CapzIsThrottled
        expr: sum by (resource) (increase(azure_successful_requests_total{responseCode="429"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Azure keeps throttling requests for {{ $labels.resource }}.
      - alert: CapzKeepsCorrectingDrift
        expr: sum by (resource) (increase(capz_drift_corrections_total[1h])) > 3
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something else keeps changing {{ $labels.resource }}. The manager's log names the fields.
      - alert: CapzIsInALoop
        expr: sum by (controller) (capz_reconcile_loops) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} controller is in a loop. The manager's log names the object.
