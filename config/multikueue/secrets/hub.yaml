# Apply on the hub if integrations.pipelineRun.copySecrets is on.
# To allow it in some namespaces only, replace the binding with a RoleBinding in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-read-run-secrets
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-read-run-secrets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-read-run-secrets}
subjects:
- {kind: ServiceAccount, name: kueue-controller-manager, namespace: kueue-system}
