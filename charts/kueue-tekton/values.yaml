# Every value of Kueue's own chart can be set here.
kueue:
  # With false, this chart renders nothing.
  enabled: true
  controllerManager:
    manager:
      image:
        repository: kueue-tekton
        # Empty means the chart's version.
        tag: ""
        pullPolicy: IfNotPresent
      # 5,000 queued runs of 18 tasks take up to 1.8 GiB when the manager restarts.
      resources:
        requests: {memory: 2Gi}
        limits: {memory: 3Gi}
  managerConfig:
    # Adds (true) or removes (false) a framework. A new install also gets tekton.dev/taskrun, unless that is set to false here.
    frameworks:
      tekton.dev/pipelinerun: true
    # Merged over Kueue's default Configuration.
    overrides:
      featureGates:
        PartialPreemption: true
      integrations:
        pipelineRun:
          # Pacing lets a task wait for quota, which should not use up its run's timeout.
          timeoutExcludesWait: true
          # Charged for a task that requests nothing, so that such runs are paced too.
          defaultTaskRequests: {cpu: 500m, memory: 1Gi}
      # A replica notices the end of a lease only when it next tries. With Kueue's 2s, that takes up to 9 seconds.
      leaderElection:
        retryPeriod: 500ms

# Runs at least two managers, on different nodes if it can, with a disruption budget.
highAvailability: false

# Before Kubernetes 1.36, a new run cannot be held while Kueue is down. One that Kueue would queue is then refused. With true, it starts with no quota.
startUnqueuedWhileDown: false

# A Job applies these, so they stay after an uninstall.
queues:
  enabled: true
  # The name of the ResourceFlavor, the ClusterQueue and each LocalQueue.
  name: pipelines
  # Each gets a LocalQueue. They must exist, and Kueue's own namespace cannot be one.
  namespaces: [default]
  # How many runs may hold quota at once. null means no limit. "auto" keeps the limit that the queue already has.
  # Any other queue then gets none if every run is paced, and otherwise a limit of 10.
  maxRuns: auto
  # Must cover every resource that the tasks request.
  quota:
    cpu: "8"
    memory: 32Gi
  # The ResourceFlavor's spec, such as nodeLabels.
  flavor: {}
  # Further fields of the ClusterQueue's spec, such as preemption or cohortName.
  clusterQueue: {}
