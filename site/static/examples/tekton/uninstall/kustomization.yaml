# manifests.yaml without its CRDs, which would take every queue and Workload with them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- manifests.yaml
patches:
- target: {kind: CustomResourceDefinition}
  patch: '{$patch: delete, apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: any}}'
