# These run inside the API server, so a managed run's tasks are held, and not failed, while Kueue is down.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: kueue-hold-taskruns
spec:
  paramKind: {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration}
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
  # The manager finds that out. Before Tekton 1.11, the gate alone holds a task.
  - name: tekton-knows-pending
    expression: params.metadata.?annotations[?'kueue.x-k8s.io/pending-taskruns'].orValue('') != 'false'
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "[JSONPatch{op: 'add', path: '/spec/status', value: 'TaskRunPending'}]"
  failurePolicy: Ignore
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: kueue-hold-taskruns
spec:
  policyName: kueue-hold-taskruns
  paramRef: {name: zz-kueue-pipelinerun, parameterNotFoundAction: Allow}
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
  # The Pod integration skips these, and no other Pod that has the label.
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
