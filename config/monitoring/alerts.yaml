apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kueue-pipelineruns
spec:
  groups:
  - name: kueue-pipelineruns
    rules:
    - alert: KueuePipelineRunsNotManaged
      expr: absent(kueue_pipelinerun_sizing_failures_total)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No Kueue manager reports on PipelineRuns. While it is down, no task starts and no run is accepted.
    - alert: KueuePipelineRunsBlocked
      expr: sum by (cluster_queue, cause) (kueue_pipelinerun_waiting_runs{cause=~"MissingQueue|InactiveQueue|NotCovered|TooLarge|Blocked"}) > 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: '{{ $value }} runs cannot go on until somebody acts ({{ $labels.cause }}). "kueuectl list pipelinerun -A -o wide" says why.'
    - alert: KueuePipelineRunsWaitLong
      expr: histogram_quantile(0.9, sum by (cluster_queue, le) (rate(kueue_pipelinerun_wait_seconds_bucket[30m]))) > 1800
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: A tenth of the runs in {{ $labels.cluster_queue }} wait for more than half an hour.
    - alert: KueuePipelineRunsStalled
      expr: >-
        sum by (cluster_queue) (kueue_pipelinerun_waiting_runs{cause=~"Quota|QueueHead|Preemption"}) > 0
        and sum by (cluster_queue) (increase(kueue_pipelinerun_task_wait_seconds_count[1h])) == 0
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: Runs wait for quota in {{ $labels.cluster_queue }}, and no task has started there for two hours. Ignore this for a hub's queue.
    - alert: KueuePipelineRunQuotaIdle
      expr: >-
        sum by (cluster_queue) (kueue_pipelinerun_quota_in_use{resource="cpu"}) / sum by (cluster_queue) (kueue_pipelinerun_quota_held{resource="cpu"}) < 0.25
        and sum by (cluster_queue) (kueue_pipelinerun_waiting_runs{cause=~"Quota|QueueHead|Preemption"}) > 0
      for: 1h
      labels: {severity: info}
      annotations:
        summary: Runs wait in {{ $labels.cluster_queue }} while three quarters of the held CPU is idle. A smaller reservation would use it. Ignore this for a hub's queue.
    - alert: KueuePipelineRunSizingFails
      expr: sum by (reason) (increase(kueue_pipelinerun_sizing_failures_total[15m])) > 5
      labels: {severity: warning}
      annotations:
        summary: Runs fail before they are queued, with the reason {{ $labels.reason }}.
    - alert: KueueShrinkDeadlineMissed
      expr: sum by (cluster_queue) (increase(kueue_partial_preemption_missed_deadlines_total[1h])) > 0
      labels: {severity: warning}
      annotations:
        summary: A Workload in {{ $labels.cluster_queue }} did not shrink in time, and was evicted whole.
