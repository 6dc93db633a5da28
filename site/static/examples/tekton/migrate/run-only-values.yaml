kueue:
  managerConfig:
    overrides:
      integrations:
        pipelineRun:
          reservation: RunOnly
# The queues exist already.
queues:
  enabled: false
