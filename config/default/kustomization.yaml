# Kueue's default installation from the patched tree, ready for "tekton.dev/pipelinerun" to be added to its Configuration.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../third_party/kueue/config/default
components:
- ../components/pipelinerun
- ../components/visibility
