title: Locks for workflows
# It has no issue upstream yet.
kep-number: NNNN
authors: []
status: implementable
creation-date: 2026-12-30
reviewers:
  - TBD
approvers:
  - TBD
stage: alpha
latest-milestone: "v0.19"
milestone:
  alpha: "v0.19"
# Locks come with the framework tekton.dev/pipelinerun.
feature-gates: []
disable-supported: true
metrics: []
