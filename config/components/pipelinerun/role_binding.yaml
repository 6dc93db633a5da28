apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-pipelinerun-manager-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kueue-pipelinerun-manager-role
subjects:
- kind: ServiceAccount
  name: kueue-controller-manager
  namespace: kueue-system
---
# The manager asks Tekton with a dry run, in its own namespace, whether a TaskRun can be Pending.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kueue-pipelinerun-manager-rolebinding
  namespace: kueue-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kueue-pipelinerun-manager-role
subjects:
- kind: ServiceAccount
  name: kueue-controller-manager
  namespace: kueue-system
