# For `promtool test rules`: an ensemble is well for ten minutes, then loses a
# follower, and ten minutes later its quorum.
rule_files: [../../../docs/deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="zabd",instance="b"}', values: 1x9 0x20}
      - {series: 'zabd_mode{job="zabd",instance="a",mode="leader"}', values: 1x19 0x10}
      - {series: 'zabd_mode{job="zabd",instance="a",mode="looking"}', values: 0x19 1x10}
      - {series: 'zabd_ready{job="zabd",instance="a"}', values: 1x19 0x10}
      - {series: 'quorum_size{job="zabd",instance="a"}', values: 3x30}
      - {series: 'synced_followers{job="zabd",instance="a"}', values: 2x9 1x9 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="ZabdMemberDown"}', value: 1}
          - {labels: '{alertname="ZabdVoterMissing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="ZabdMemberDown"}', value: 1}
          - {labels: '{alertname="ZabdMemberNotReady"}', value: 1}
          - {labels: '{alertname="ZabdNoLeader"}', value: 1}
  # Every member goes down, with static targets.
  - interval: 1m
    input_series:
      - {series: 'up{job="zabd",instance="a"}', values: 1x9 0x20}
      - {series: 'zabd_responsive{job="zabd",instance="a"}', values: 1x9 stale}
      - {series: 'zabd_mode{job="zabd",instance="a",mode="leader"}', values: 1x9 stale}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ZabdNoLeader"}', value: 1}
  # The StatefulSet's annotations, in three namespaces: one stays up, one's pods are deleted, one's never start.
  - interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods",app="zabd",namespace="up",instance="up"}', values: 1x30}
      - {series: 'zabd_responsive{job="kubernetes-pods",app="zabd",namespace="up",instance="up"}', values: 1x30}
      - {series: 'zabd_mode{job="kubernetes-pods",app="zabd",namespace="up",instance="up",mode="leader"}', values: 1x30}
      - {series: 'up{job="kubernetes-pods",app="zabd",namespace="deleted",instance="deleted"}', values: 1x9 stale}
      - {series: 'zabd_responsive{job="kubernetes-pods",app="zabd",namespace="deleted",instance="deleted"}', values: 1x9 stale}
      - {series: 'zabd_mode{job="kubernetes-pods",app="zabd",namespace="deleted",instance="deleted",mode="leader"}', values: 1x9 stale}
      - {series: 'up{job="kubernetes-pods",app="zabd",namespace="failing",instance="failing"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="ZabdNoLeader",namespace="failing"}', value: 1}
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ZabdNoLeader",namespace="failing"}', value: 1}
          - {labels: '{alertname="ZabdNoLeader",namespace="deleted"}', value: 1}
  # No pod was ever scheduled.
  - interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods",app="other"}', values: 1x9}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ZabdNoTargets"}', value: 1}
  # Of four members, one has no limit, one is at 79%, one at 80%, and one refuses writes.
  - interval: 1m
    input_series:
      - {series: 'zabd_tree_bytes{instance="unlimited"}', values: 80x9}
      - {series: 'zabd_tree_limit_bytes{instance="unlimited"}', values: 0x9}
      - {series: 'zabd_tree_bytes{instance="below"}', values: 79x9}
      - {series: 'zabd_tree_limit_bytes{instance="below"}', values: 100x9}
      - {series: 'zabd_tree_bytes{instance="near"}', values: 80x9}
      - {series: 'zabd_tree_limit_bytes{instance="near"}', values: 100x9}
      - {series: 'zabd_refusals_total{instance="full",reason="tree_size"}', values: 0x3 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing",alertname=~"ZabdTree.*"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ZabdTreeNearLimit",instance="near"}', value: 1}
          - {labels: '{alertname="ZabdTreeFull",instance="full"}', value: 1}
