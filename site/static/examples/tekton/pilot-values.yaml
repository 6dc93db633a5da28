kueue:
  managerConfig:
    overrides:
      managedJobsNamespaceSelector:
        matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [team-a]}
    # These would queue the team's other Pods and Jobs in the default queue too.
    frameworks: {pod: false, deployment: false, statefulset: false, leaderworkerset.x-k8s.io/leaderworkerset: false, batch/job: false}
queues:
  name: default
  namespaces: [team-a]
  quota: {cpu: "16", memory: 64Gi}
