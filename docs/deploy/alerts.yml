# Prometheus alert rules. An ensemble is a job named zabd or zabd-something or, on
# Kubernetes, the pods of one namespace with the label app=zabd, in a job of any name.
groups:
  - name: zabd
    rules:
      - alert: ZabdMemberDown
        expr: up{job=~"zabd.*"} == 0 or up{app="zabd"} == 0 or zabd_responsive == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: ZabdNoLeader
        # A member that is down exports nothing, and a deleted pod has no "up" either,
        # so an ensemble also counts as known for a day after its last scrape.
        expr: >-
          group by (job, namespace, kubernetes_namespace, app)
          (up{job=~"zabd.*"} or up{app="zabd"} or last_over_time(zabd_responsive[1d]))
          unless group by (job, namespace, kubernetes_namespace, app) (zabd_mode{mode=~"leader|standalone"} == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} {{ $labels.namespace }} has no leader and takes no writes. /readyz and the logs say who is awaited."
      - alert: ZabdNoTargets
        expr: absent(up{job=~"zabd.*"} or up{app="zabd"} or zabd_responsive)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no zabd member to scrape."
      - alert: ZabdMemberNotReady
        expr: zabd_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs but has not joined its ensemble."
      - alert: ZabdVoterMissing
        expr: synced_followers + 1 < quorum_size
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader {{ $labels.instance }} lacks a voter, so the ensemble tolerates fewer failures."
      - alert: ZabdFrequentElections
        expr: increase(zabd_elections_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps changing its leader. Check the network between members."
      - alert: ZabdFollowerLagging
        expr: zabd_follower_lag_transactions > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of {{ $labels.job }} is far behind its leader."
      - alert: ZabdSlowDisk
        expr: histogram_quantile(0.99, rate(zabd_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred on {{ $labels.instance }} takes over 100 ms."
      - alert: ZabdRefusingClients
        expr: rate(zabd_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning clients away ({{ $labels.reason }})."
      - alert: ZabdDescriptorsRunningOut
        expr: open_file_descriptor_count / max_file_descriptor_count > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors."
      - alert: ZabdTreeNearLimit
        expr: zabd_tree_bytes / (zabd_tree_limit_bytes > 0) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The tree on {{ $labels.instance }} has reached 80% of its size limit. The log names the member that sets it."
      - alert: ZabdTreeFull
        expr: increase(zabd_refusals_total{reason="tree_size"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The leader {{ $labels.instance }} refuses writes that grow the tree. Delete znodes, or add memory."
      - alert: ZabdDigestMismatch
        expr: zabd_digest_mismatches_total > 0
        labels: {severity: critical}
        annotations:
          summary: "The tree on {{ $labels.instance }} differs from what it should be."
      - alert: ZabdEpochsRunningOut
        expr: zabd_range_used_ratio{counter="epoch"} > 0.9
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has used 90% of its epochs."
