# Kueue's Pod and StatefulSet webhooks must not see a managed run's children. They would
# queue them a second time, and a Pod that is refused while Kueue is down fails its task.
# For that last reason they do not see those of a run with no queue either. The manager adds a webhook
# for such Pods to own_webhooks.yaml, for the namespaces in which everything must be queued.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kueue-mutating-webhook-configuration
webhooks:
- name: mpod.kb.io
  matchConditions:
  - name: not-held-by-a-pipelinerun
    expression: >-
      !(has(object.metadata.labels) && 'kueue.x-k8s.io/hold-tasks' in object.metadata.labels &&
      ('tekton.dev/taskRun' in object.metadata.labels ||
      object.metadata.labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant'))
  - name: not-of-a-run-with-no-queue
    expression: >-
      !(has(object.metadata.labels) && !('kueue.x-k8s.io/queue-name' in object.metadata.labels) &&
      ('tekton.dev/taskRun' in object.metadata.labels ||
      object.metadata.labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant'))
