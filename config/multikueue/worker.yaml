# Apply on each worker. It is all that a hub needs there to dispatch and follow PipelineRuns.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kueue-hub
  namespace: kueue-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-hub-pipelineruns
rules:
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [update, patch]
- apiGroups: [tekton.dev]
  resources: [pipelineruns]
  verbs: [get, watch, create, patch, delete]
# For the visibility API.
- apiGroups: [tekton.dev]
  resources: [taskruns]
  verbs: [list]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-hub-pipelineruns
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-hub-pipelineruns}
subjects:
- {kind: ServiceAccount, name: kueue-hub, namespace: kueue-system}
