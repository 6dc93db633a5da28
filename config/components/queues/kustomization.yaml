# A Job that applies queues.yaml once Kueue is ready. To set your own queues, replace the ConfigMap in an overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- job.yaml
configMapGenerator:
- name: kueue-queues
  namespace: kueue-system
  files: [queues.yaml]
