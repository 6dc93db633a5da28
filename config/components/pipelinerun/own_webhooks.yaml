# Configurations are called in the order of their names, and this one must come after webhook.pipeline.tekton.dev.
# The manager copies the CA bundle here, and adds webhooks for the namespaces in which every run must be queued.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-kueue-pipelinerun
webhooks:
# Tekton adds its current defaults to every update of a run or a TaskRun, and then refuses the update for changing the spec.
# This takes them out again.
- name: mkeepspec.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-keep-spec
  # While Kueue is down, Tekton's refusal stands.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  sideEffects: None
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/hold-tasks
      operator: Exists
  rules:
  - operations: [UPDATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns, taskruns]
  matchConditions:
  - name: a-field-with-a-default-changed
    expression: >-
      object.spec.?taskRunTemplate != oldObject.spec.?taskRunTemplate ||
      object.spec.?podTemplate != oldObject.spec.?podTemplate ||
      object.spec.?serviceAccountName != oldObject.spec.?serviceAccountName
# This labels the TaskRuns that the framework tekton.dev/taskrun queues, and must come before the next. It never sees those of a PipelineRun.
- name: mtaskrun.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-taskrun
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
  rules:
  - operations: [CREATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [taskruns]
  matchConditions:
  - name: no-pipelinerun-owns-it
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'PipelineRun' && owner.?controller.orValue(false))"
# The next two do the work of hold_policies.yaml where that is not installed. Policies come first, so elsewhere they are not called.
# They fail open, because an error would fail a task or cut a matrix short. kueue-require-task-gate stops a Pod that they miss.
- name: mholdtaskrun.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-hold-taskrun
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/hold-tasks
      operator: Exists
  rules:
  - operations: [CREATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [taskruns]
  matchConditions:
  - name: would-start
    expression: object.?spec.?status.orValue('') == ''
- name: mgatetaskpod.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate--v1-gate-task-pod
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/hold-tasks
      operator: Exists
  rules:
  - operations: [CREATE]
    apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
  matchConditions:
  - name: ungated-task-or-affinity-assistant
    expression: >-
      !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'kueue.x-k8s.io/task') &&
      ('tekton.dev/taskRun' in object.metadata.labels ||
      object.metadata.labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant')
