title: Partial preemption
kep-number: 975
authors: []
status: implementable
creation-date: 2026-12-25
reviewers:
  - TBD
approvers:
  - TBD
stage: alpha
latest-milestone: "v0.19"
milestone:
  alpha: "v0.19"
feature-gates:
  - name: PartialPreemption
disable-supported: true
metrics:
  - kueue_partial_preemption_pods_taken_total
  - kueue_partial_preemption_pods_regained_total
  - kueue_partial_preemption_missed_deadlines_total
