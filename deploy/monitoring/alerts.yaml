# docs/operations.md says what to do about each.
groups:
  - name: riparian
    rules:
      - alert: RiparianDown
        expr: absent(riparian_task_info)
        for: 5m
        labels: { severity: page }
        annotations: { summary: "No worker is serving a task." }
      - alert: RiparianEngineStuck
        expr: riparian_engine_silent_seconds > 120
        for: 1m
        labels: { severity: page }
        annotations: { summary: "The engine has stopped finishing its work." }
      - alert: RiparianPartitionStalled
        expr: riparian_stalled_seconds > 120
        for: 1m
        labels: { severity: page }
        annotations: { summary: "A partition has work and commits none of it." }
      - alert: RiparianGap
        # A gap that a worker finds at its start is counted before the first scrape, and shows no increase.
        expr: increase(riparian_gaps_total[30m]) > 0 or (riparian_gaps_total > 0 unless riparian_gaps_total offset 30m)
        for: 0m
        labels: { severity: page }
        annotations: { summary: "Events or state were gone before the worker could read them." }
      - alert: RiparianForgettingKeys
        expr: increase(riparian_forgotten_keys_total{cause="max_keys"}[30m]) > 0
        for: 0m
        labels: { severity: ticket }
        annotations: { summary: "A stream has more keys than max_keys, so some have lost their state." }
      - alert: RiparianFallingBehind
        expr: sum by (topic) (riparian_lag_records{lane="live"}) > 1000
        for: 10m
        labels: { severity: page }
        annotations: { summary: "A live topic has a lasting backlog." }
      - alert: RiparianSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(riparian_latency_seconds_bucket{stage="end_to_end", lane="live"}[5m]))) > 5
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Live decisions take more than five seconds." }
      - alert: RiparianCommitsFailing
        expr: increase(riparian_partition_restarts_total[10m]) > 10
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Partitions keep being read again." }
      - alert: RiparianBadEvents
        expr: sum(rate(riparian_events_total{status="error"}[10m])) / sum(rate(riparian_events_total[10m])) > 0.01
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Over 1% of events are errors." }
      - alert: RiparianModelFault
        expr: increase(riparian_errors_total{code=~"engine_failure|not_finite|invalid_answer"}[10m]) > 0
        for: 0m
        labels: { severity: ticket }
        annotations: { summary: "The model failed on an event that was in order." }
      - alert: RiparianSkipping
        expr: rate(riparian_missed_deadlines_total[5m]) > 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "Events are missing their deadline." }
      - alert: RiparianDrift
        # `riparian eval` and `riparian doctor` have the same three limits.
        expr: >-
          sum without (option) (riparian_recent_share{option="(none)"} - riparian_fitted_share{option="(none)"}) > 0.2
          or riparian_fitted_sureness - riparian_recent_sureness > 0.2
          or sum without (option) (abs(riparian_recent_share - riparian_fitted_share)) / 2 > 0.5
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "A task's recent events are unlike those that it was fitted on." }
      - alert: RiparianStudentDisagrees
        # Of all events, the share that the student answers otherwise than its teacher is 1.5 times what was promised.
        # It takes 20 such checks, so that chance doesn't raise it.
        expr: >-
          sum by (task, version) (increase(riparian_student_checks_total{outcome="differed"}[6h]))
          / sum by (task, version) (increase(riparian_student_checks_total[6h]))
          * sum by (task, version) (increase(riparian_student_events_total{outcome="answered"}[6h]))
          / sum by (task, version) (increase(riparian_student_events_total[6h]))
          > 1.5 * (1 - max by (task, version) (riparian_student_promised_agreement))
          and sum by (task, version) (increase(riparian_student_checks_total{outcome="differed"}[6h])) >= 20
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "A student agrees with its teacher less often than was promised." }
      - alert: RiparianReloadRefused
        expr: riparian_reload_refused > 0
        for: 1m
        labels: { severity: ticket }
        annotations: { summary: "A changed task was refused, and the next restart will fail." }
