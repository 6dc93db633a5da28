# What the chart installs by default. Set the image "kueue-tekton" in an overlay, as "make manifests" does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../default
- settings.yaml
components:
- ../components/queues
patches:
- target: {kind: Deployment, name: kueue-controller-manager}
  patch: |
    - {op: replace, path: /spec/template/spec/containers/0/image, value: kueue-tekton}
    - {op: replace, path: /spec/template/spec/containers/0/imagePullPolicy, value: IfNotPresent}
    - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 2Gi}
    - {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 3Gi}
- target: {kind: CustomResourceDefinition}
  patch: |
    - op: add
      path: /metadata/annotations/argocd.argoproj.io~1sync-options
      value: Prune=false,Delete=false,ServerSideApply=true
# These edit the YAML inside the ConfigMap, which needs kustomize 5.8 or kubectl 1.36.
replacements:
- source: {kind: Settings, fieldPath: framework}
  targets:
  - select: {kind: ConfigMap, name: kueue-manager-config}
    fieldPaths: ['data.controller_manager_config\.yaml.integrations.frameworks.[=tekton.dev/pipelinerun]']
    options: {create: true}
- source: {kind: Settings, fieldPath: taskRunFramework}
  targets:
  - select: {kind: ConfigMap, name: kueue-manager-config}
    fieldPaths: ['data.controller_manager_config\.yaml.integrations.frameworks.[=tekton.dev/taskrun]']
    options: {create: true}
- source: {kind: Settings, fieldPath: featureGates}
  targets:
  - select: {kind: ConfigMap, name: kueue-manager-config}
    fieldPaths: ['data.controller_manager_config\.yaml.featureGates']
    options: {create: true}
- source: {kind: Settings, fieldPath: retryPeriod}
  targets:
  - select: {kind: ConfigMap, name: kueue-manager-config}
    fieldPaths: ['data.controller_manager_config\.yaml.leaderElection.retryPeriod']
    options: {create: true}
- source: {kind: Settings, fieldPath: pipelineRun}
  targets:
  - select: {kind: ConfigMap, name: kueue-manager-config}
    fieldPaths: ['data.controller_manager_config\.yaml.integrations.pipelineRun']
    options: {create: true}
