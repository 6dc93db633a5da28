# Whoever may view a namespace may follow its runs, as they may read its Pods' logs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-pipelinerun-viewer-role
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [visibility.kueue.x-k8s.io]
  resources: [pipelineruns/placement, pipelineruns/taskruns, pipelineruns/pods, pipelineruns/log, localqueues/forecast]
  verbs: [get]
