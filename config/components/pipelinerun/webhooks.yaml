# The webhooks join Kueue's own configurations, where the manager maintains the CA bundle.
# Their conditions let Tekton's updates and a user's cancel through without a call to Kueue.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kueue-mutating-webhook-configuration
webhooks:
- name: mpipelinerun.kb.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: kueue-webhook-service
      namespace: kueue-system
      path: /mutate-tekton-dev-v1-pipelinerun
  failurePolicy: Fail
  sideEffects: None
  rules:
  - operations: [CREATE, UPDATE]
    apiGroups: [tekton.dev]
    apiVersions: [v1]
    resources: [pipelineruns]
  matchConditions:
  - name: created-or-waits-for-its-owner
    expression: >-
      oldObject == null ||
      oldObject.spec.?status.orValue('') == 'PipelineRunPending' &&
      oldObject.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].orValue('') != 'true' &&
      !oldObject.metadata.?annotations[?'kueue.x-k8s.io/released-by-owner'].hasValue()
  - name: created-or-released-or-given-a-queue
    expression: >-
      oldObject == null ||
      (oldObject.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].hasValue()
      ? object.spec.?status.orValue('') == ''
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
  # Tekton adds a Pipeline's labels and annotations to a run as it starts, so new keys count only before then.
  - name: created-or-kueue-metadata-changed
    expression: >-
      oldObject == null ||
      [[oldObject.metadata.?labels.orValue({}), object.metadata.?labels.orValue({})],
      [oldObject.metadata.?annotations.orValue({}), object.metadata.?annotations.orValue({})]].exists(m,
      m[0].exists(key, key.startsWith('kueue.') && !(key in m[1] && m[1][key] == m[0][key])) ||
      object.spec.?status.orValue('') == 'PipelineRunPending' &&
      m[1].exists(key, key.startsWith('kueue.') && !(key in m[0])))
