# Tekton adds its current defaults to every update of a run or a TaskRun, and then refuses the update for changing the spec.
# This webhook takes them out again. It has a configuration of its own, because those are called in the order of their
# names, and it must come after webhook.pipeline.tekton.dev. The manager copies the CA bundle here.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-kueue-keep-tekton-spec
webhooks:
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
