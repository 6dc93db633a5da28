title: Tekton PipelineRun integration
kep-number: 4167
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
# The integration is turned on by integrations.frameworks.
feature-gates:
  - name: PartialPreemption
    components:
      - kueue-controller-manager
disable-supported: true
metrics: []
