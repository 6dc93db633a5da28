# What the PipelineRun integration needs on top of Kueue's default installation.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- hold_policies.yaml
- outage_policies.yaml
- own_webhooks.yaml
- policies.yaml
- role.yaml
- role_binding.yaml
- viewer_role.yaml
patches:
- path: webhooks.yaml
- path: skip_children.yaml
- path: graceful_stop.yaml
replacements:
- source:
    kind: MutatingWebhookConfiguration
    name: kueue-mutating-webhook-configuration
    fieldPath: webhooks.[name=mpod.kb.io].matchConditions
  targets:
  - select: {name: kueue-mutating-webhook-configuration}
    fieldPaths:
    - webhooks.[name=mstatefulset.kb.io].matchConditions
    options: {create: true}
  - select: {kind: ValidatingWebhookConfiguration}
    fieldPaths:
    - webhooks.[name=vpod.kb.io].matchConditions
    - webhooks.[name=vstatefulset.kb.io].matchConditions
    options: {create: true}
- source:
    kind: MutatingWebhookConfiguration
    name: kueue-mutating-webhook-configuration
    fieldPath: webhooks.[name=mpod.kb.io].namespaceSelector
  targets:
  - select: {name: kueue-mutating-webhook-configuration}
    fieldPaths:
    - webhooks.[name=mpipelinerun.kb.io].namespaceSelector
    - webhooks.[name=mpipelinerun-named.kb.io].namespaceSelector
    - webhooks.[name=mpipelinerun-released.kb.io].namespaceSelector
    - webhooks.[name=mpipelinerun-pending.kb.io].namespaceSelector
    options: {create: true}
  - select: {kind: MutatingAdmissionPolicy, name: kueue-hold-runs}
    fieldPaths:
    - spec.matchConstraints.namespaceSelector
    options: {create: true}
  - select: {kind: ValidatingWebhookConfiguration}
    fieldPaths:
    - webhooks.[name=vpipelinerun.kb.io].namespaceSelector
    options: {create: true}
