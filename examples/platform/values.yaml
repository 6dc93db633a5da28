kueue:
  # The one switch. With false, nothing of Kueue is installed, and runs go straight to Tekton.
  enabled: true

# Where the Pipelines and their runs are. Kueue queues nothing in the release's own namespace.
runNamespace: default

controller:
  # Any image with /bin/sh and kubectl.
  image: alpine/kubectl:1.36.0
  secondsBetweenRuns: 600

kueue-tekton:
  queues:
    name: platform
    namespaces: [default]
    maxRuns: 2
