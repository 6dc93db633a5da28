# The webhooks join Kueue's own configurations, where the manager maintains the CA bundle.
# Their conditions let Tekton's updates and a user's cancel through without a call to Kueue.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kueue-mutating-webhook-configuration
webhooks:
# This sees every new run, and fails open.
- name: mpipelinerun.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-pipelinerun
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  rules:
  - operations: [CREATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
# This must come after it. It refuses a run that names a queue, if neither Kueue nor the policy kueue-hold-runs has held it.
- name: mpipelinerun-named.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-pipelinerun
  failurePolicy: Fail
  sideEffects: None
  rules:
  - operations: [CREATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
  matchConditions:
  - name: names-a-queue-and-is-not-held
    expression: >-
      object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() &&
      !object.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].hasValue()
# This fails open, because Pipelines-as-Code does not repeat a release that was refused. The run then starts, and its tasks wait.
- name: mpipelinerun-released.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-pipelinerun
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  objectSelector:
    matchLabels: {kueue.x-k8s.io/hold-tasks: owner-pending}
  rules:
  - operations: [UPDATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
  matchConditions:
  - name: released-by-its-owner
    expression: >-
      oldObject.spec.?status.orValue('') != '' && object.spec.?status.orValue('') == '' &&
      !oldObject.metadata.?annotations[?'kueue.x-k8s.io/released-by-owner'].hasValue() && dyn(request.options).?fieldManager.orValue('') != 'kueue'
- name: mpipelinerun-pending.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-pipelinerun
  failurePolicy: Fail
  sideEffects: None
  rules:
  - operations: [UPDATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
  matchConditions:
  - name: does-not-wait-for-its-owner
    expression: >-
      oldObject.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].orValue('') != 'owner-pending' ||
      oldObject.metadata.?annotations[?'kueue.x-k8s.io/released-by-owner'].hasValue()
  # Kueue names itself as the field manager. An earlier release does not, and is known by its rights while it is being replaced.
  - name: released-by-another-than-kueue-or-given-a-queue
    expression: >-
      oldObject.spec.?status.orValue('') == 'PipelineRunPending' &&
      (oldObject.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].hasValue()
      ? object.spec.?status.orValue('') == '' && dyn(request.options).?fieldManager.orValue('') != 'kueue' &&
      !(request.userInfo.username.endsWith('-controller-manager') &&
      authorizer.group('kueue.x-k8s.io').resource('workloads').subresource('status').check('patch').allowed())
      : object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() &&
      (object.spec.?status.orValue('') == '' || !oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kueue-validating-webhook-configuration
webhooks:
- name: vpipelinerun.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /validate-tekton-dev-v1-pipelinerun
  failurePolicy: Fail
  sideEffects: None
  objectSelector:
    matchExpressions:
    - key: kueue.x-k8s.io/hold-tasks
      operator: Exists
  rules:
  - operations: [CREATE, UPDATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
  matchConditions:
  # An unchecked run is validated when it loses that label. Tekton adds a Pipeline's labels and annotations to a run
  # as it starts, so new keys count only before then. The policy kueue-queue-released-runs adds one while Kueue is down.
  - name: created-or-kueue-metadata-changed
    expression: >-
      oldObject == null ? !object.metadata.?labels[?'kueue.x-k8s.io/unchecked'].hasValue() :
      [[oldObject.metadata.?labels.orValue({}), object.metadata.?labels.orValue({})],
      [oldObject.metadata.?annotations.orValue({}), object.metadata.?annotations.orValue({})]].exists(m,
      m[0].exists(key, key.startsWith('kueue.') && !(key in m[1] && m[1][key] == m[0][key])) ||
      object.spec.?status.orValue('') == 'PipelineRunPending' &&
      m[1].exists(key, key.startsWith('kueue.') && key != 'kueue.x-k8s.io/released-by-owner' && !(key in m[0])))
