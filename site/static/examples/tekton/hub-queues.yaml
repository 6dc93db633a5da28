apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: workers
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: remote-pipelines
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
    - name: multikueue
  resourceGroups:
  - coveredResources: [cpu, memory, tekton.dev/pipelineruns]
    flavors:
    - name: workers
      resources:
      # The hub counts all of a run's tasks at once, so it limits runs and leaves CPU and memory to the workers.
      - {name: cpu, nominalQuota: 1000}
      - {name: memory, nominalQuota: 4Ti}
      - {name: tekton.dev/pipelineruns, nominalQuota: 12}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: user-queue
spec:
  clusterQueue: remote-pipelines
