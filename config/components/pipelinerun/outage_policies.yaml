# These hold a run while Kueue's webhook does not answer. When it does, it undoes the first and decides for itself.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: kueue-hold-runs
spec:
  paramKind: {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration}
  matchConstraints:
    resourceRules:
    - operations: [CREATE]
      apiGroups: [tekton.dev]
      apiVersions: [v1, v1beta1]
      resources: [pipelineruns, taskruns]
  matchConditions:
  - name: a-manager-checks-runs
    expression: >-
      request.kind.kind == 'PipelineRun' ? params.metadata.?annotations[?'kueue.x-k8s.io/checks-runs'].hasValue() :
      params.metadata.?annotations[?'kueue.x-k8s.io/checks-taskruns'].hasValue() &&
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'PipelineRun' && owner.?controller.orValue(false))
  variables:
  - name: labels
    expression: object.metadata.?labels.orValue({})
  # The manager adds this webhook for the namespaces in which a run that names no queue is queued.
  - name: allIsQueued
    expression: >-
      params.webhooks.exists(webhook, webhook.name == 'mpipelinerun-unnamed.kb.io' &&
      webhook.namespaceSelector.?matchExpressions.orValue([]).all(term, (term.operator in ['In', 'Exists']) ==
      (term.key in namespaceObject.metadata.labels && (!has(term.values) || namespaceObject.metadata.labels[term.key] in term.values))))
  - name: canBePending
    expression: request.kind.kind == 'PipelineRun' || params.metadata.annotations[?'kueue.x-k8s.io/pending-taskruns'].orValue('') == 'true'
  # A TaskRun that has the label already may have been made Pending by kueue-hold-taskruns.
  - name: mark
    expression: >-
      object.spec.?status.orValue('') == 'PipelineRunPending' ||
      object.spec.?status.orValue('') == 'TaskRunPending' && !('kueue.x-k8s.io/hold-tasks' in variables.labels) ? 'owner-pending' : 'true'
  mutations:
  # A copy of an earlier run carries the two annotations that are removed.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !('kueue.x-k8s.io/queue-name' in variables.labels || 'kueue.x-k8s.io/hold-tasks' in variables.labels || variables.allIsQueued) ? [] :
        (has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
        ['hold-tasks', 'unchecked'].map(name, JSONPatch{op: 'add', path: '/metadata/labels/kueue.x-k8s.io~1' + name, value: variables.mark}) +
        (object.spec.?status.orValue('') != '' || !variables.canBePending ? [] : [JSONPatch{op: 'add', path: '/spec/status', value: request.kind.kind + 'Pending'}]) +
        ['failure', 'released-by-owner'].filter(name, object.metadata.?annotations[?'kueue.x-k8s.io/' + name].hasValue())
        .map(name, JSONPatch{op: 'remove', path: '/metadata/annotations/kueue.x-k8s.io~1' + name})
  # The webhook mpipelinerun-named.kb.io refuses a run that neither this nor Kueue has held.
  failurePolicy: Ignore
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: kueue-hold-runs
spec:
  policyName: kueue-hold-runs
  paramRef: {name: zz-kueue-pipelinerun, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: kueue-queue-released-runs
spec:
  matchConstraints:
    resourceRules:
    - operations: [UPDATE]
      apiGroups: [tekton.dev]
      apiVersions: [v1, v1beta1]
      resources: [pipelineruns]
    objectSelector:
      matchLabels: {kueue.x-k8s.io/hold-tasks: owner-pending}
  matchConditions:
  - name: released-by-its-owner
    expression: >-
      oldObject.spec.?status.orValue('') == 'PipelineRunPending' && object.spec.?status.orValue('') == '' &&
      !oldObject.metadata.?annotations[?'kueue.x-k8s.io/released-by-owner'].hasValue()
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
        [JSONPatch{op: 'add', path: '/metadata/annotations/kueue.x-k8s.io~1released-by-owner', value: 'true'},
        JSONPatch{op: 'add', path: '/spec/status', value: 'PipelineRunPending'}]
  failurePolicy: Ignore
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: kueue-queue-released-runs
spec:
  policyName: kueue-queue-released-runs
