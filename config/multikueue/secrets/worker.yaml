# Apply on each worker if integrations.pipelineRun.copySecrets is on.
# To allow it in some namespaces only, replace the binding with a RoleBinding in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-hub-secrets
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-hub-secrets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-hub-secrets}
subjects:
- {kind: ServiceAccount, name: kueue-hub, namespace: kueue-system}
