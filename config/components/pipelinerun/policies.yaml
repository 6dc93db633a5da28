# This refuses a Pod that would start with no quota: one that is made while Kueue is down, on a cluster with no MutatingAdmissionPolicy.
# Tekton takes Forbidden with the words "exceeded quota" for a reason to wait, with the task's timeout stopped. Any other error fails the task.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kueue-require-task-gate
spec:
  matchConstraints:
    resourceRules:
    - operations: [CREATE]
      apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
    objectSelector:
      matchExpressions:
      - key: kueue.x-k8s.io/hold-tasks
        operator: Exists
  validations:
  - expression: >-
      object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/task') ||
      !('tekton.dev/taskRun' in object.metadata.labels ||
      object.metadata.labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant')
    reason: Forbidden
    message: "exceeded quota: Kueue does not answer, so the Pod can get none. It is made again when Kueue is back."
  failurePolicy: Fail
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kueue-require-task-gate
spec:
  policyName: kueue-require-task-gate
  validationActions: [Deny]
---
# A write through v1beta1 drops spec.managedBy, and Tekton would then start on the hub what already runs on a worker.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kueue-keep-managed-by
spec:
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
    - operations: [UPDATE]
      apiGroups: [tekton.dev]
      apiVersions: [v1beta1]
      resources: [pipelineruns]
    objectSelector:
      matchExpressions:
      - key: kueue.x-k8s.io/remote
        operator: Exists
  validations:
  - expression: "false"
    message: This run is for a worker, and tekton.dev/v1beta1 would lose its spec.managedBy. Change it through tekton.dev/v1.
  failurePolicy: Fail
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kueue-keep-managed-by
spec:
  policyName: kueue-keep-managed-by
  validationActions: [Deny]
