# These run inside the API server, so a managed run's tasks are held, and not failed, while Kueue is down.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: kueue-hold-taskruns
spec:
  matchConstraints:
    resourceRules:
    - operations: [CREATE]
      apiGroups: [tekton.dev]
      apiVersions: [v1, v1beta1]
      resources: [taskruns]
    objectSelector:
      matchExpressions:
      - key: kueue.x-k8s.io/hold-tasks
        operator: Exists
  matchConditions:
  - name: would-start
    expression: object.?spec.?status.orValue('') == ''
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "[JSONPatch{op: 'add', path: '/spec/status', value: 'TaskRunPending'}]"
  failurePolicy: Fail
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: kueue-hold-taskruns
spec:
  policyName: kueue-hold-taskruns
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: kueue-gate-task-pods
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
  matchConditions:
  # skip_children.yaml has the opposite condition, so each Pod is held here or seen by the Pod integration.
  - name: task-or-affinity-assistant
    expression: >-
      'tekton.dev/taskRun' in object.metadata.labels ||
      object.metadata.labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant'
  - name: not-gated
    expression: "!object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/task')"
  mutations:
  # A JSON patch costs the API server far less than an apply configuration on a Pod with many steps.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        has(object.spec.schedulingGates)
        ? [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'kueue.x-k8s.io/task'}}]
        : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'kueue.x-k8s.io/task'}]}]
  failurePolicy: Fail
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: kueue-gate-task-pods
spec:
  policyName: kueue-gate-task-pods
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
