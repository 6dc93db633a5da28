apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: route-pipelineruns
spec:
  matchConstraints:
    resourceRules:
    - {operations: [CREATE], apiGroups: [tekton.dev], apiVersions: [v1], resources: [pipelineruns]}
    namespaceSelector:
      matchLabels: {pipelines.example.com/queued: "true"}
  variables:
  - name: labels
    expression: object.metadata.?labels.orValue({})
  - name: eventType
    expression: variables.labels[?'pipelinesascode.tekton.dev/event-type'].orValue('')
  mutations:
  # queueName: pipelines-queue
  # priority(pacEventType == "push" ? "post-merge" : "pre-merge")
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{metadata: Object.metadata{labels: {
          'kueue.x-k8s.io/queue-name': string(variables.labels[?'kueue.x-k8s.io/queue-name'].orValue('pipelines-queue')),
          'kueue.x-k8s.io/priority-class': variables.eventType == 'push' ? 'post-merge' : 'pre-merge'
        }}}
  # resource("build-vm", 1)
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{metadata: Object.metadata{annotations: {'kueue.konflux-ci.dev/requests-build-vm': '1'}}}
  failurePolicy: Fail
  reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: route-pipelineruns
spec:
  policyName: route-pipelineruns
