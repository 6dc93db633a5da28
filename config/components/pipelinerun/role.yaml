---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-pipelinerun-manager-role
rules:
- apiGroups:
  - ""
  resourceNames:
  - config-defaults
  - feature-flags
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  - pods/log
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - pods/resize
  verbs:
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - kueue-gate-task-pods
  - kueue-hold-taskruns
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - zz-kueue-pipelinerun
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - kueue-require-task-gate
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - pipelineruns.tekton.dev
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - apiregistration.k8s.io
  resourceNames:
  - v1beta2.visibility.kueue.x-k8s.io
  resources:
  - apiservices
  verbs:
  - get
  - patch
- apiGroups:
  - resolution.tekton.dev
  resources:
  - resolutionrequests
  verbs:
  - create
  - delete
  - get
  - list
  - watch
- apiGroups:
  - tekton.dev
  resources:
  - pipelineruns
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - tekton.dev
  resources:
  - pipelineruns/finalizers
  - taskruns/finalizers
  verbs:
  - update
- apiGroups:
  - tekton.dev
  resources:
  - pipelineruns/status
  - taskruns/status
  verbs:
  - patch
- apiGroups:
  - tekton.dev
  resources:
  - pipelines
  - tasks
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - tekton.dev
  resources:
  - stepactions
  verbs:
  - get
- apiGroups:
  - tekton.dev
  resources:
  - taskruns
  verbs:
  - get
  - list
  - patch
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kueue-pipelinerun-manager-role
  namespace: kueue-system
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - kueue-pipelinerun-history
  resources:
  - configmaps
  verbs:
  - get
  - update
- apiGroups:
  - tekton.dev
  resources:
  - taskruns
  verbs:
  - create
