# The chart's Pipelines as a kustomize base. They know nothing of Kueue: the label on a run decides.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- checks.yaml
labels:
- pairs:
    app.kubernetes.io/version: 1.0.0
