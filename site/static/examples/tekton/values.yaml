kueue:
  # Any value of Kueue's own chart.
  controllerManager:
    manager:
      resources:
        limits: {memory: 4Gi}
  managerConfig:
    frameworks:
      ray.io/rayservice: false
    overrides:
      integrations:
        pipelineRun: {drainTimeout: 30m}
queues:
  namespaces: [team-a, team-b]
  quota: {cpu: 48, memory: 192Gi}
  clusterQueue:
    preemption: {withinClusterQueue: LowerPriority}
