# One flavor with no node labels stands for all nodes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-node
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: release
value: 1000
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: pull-request
value: 100
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-web
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-web
spec:
  cohortName: teams  # Queues of one cohort lend each other the quota that they do not use.
  namespaceSelector:  # Only this namespace may use the queue.
    matchLabels: {kubernetes.io/metadata.name: team-web}
  preemption:
    reclaimWithinCohort: Any  # Take lent quota back, whatever the borrower's priority.
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: any-node
      resources:
      - {name: cpu, nominalQuota: 2}
      - {name: memory, nominalQuota: 4Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: pipelines
  namespace: team-web
spec:
  clusterQueue: team-web
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-data
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-data
spec:
  cohortName: teams
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: team-data}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: any-node
      resources:
      - {name: cpu, nominalQuota: 2}
      - {name: memory, nominalQuota: 4Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: pipelines
  namespace: team-data
spec:
  clusterQueue: team-data
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-api
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-api
spec:
  cohortName: teams
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: team-api}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: any-node
      resources:
      # This team lends its quota, but never borrows.
      - {name: cpu, nominalQuota: 2, borrowingLimit: 0}
      - {name: memory, nominalQuota: 4Gi, borrowingLimit: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: pipelines
  namespace: team-api
spec:
  clusterQueue: team-api
