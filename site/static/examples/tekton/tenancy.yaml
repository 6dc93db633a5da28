# These policies apply to the namespaces that have the label example.com/tenant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-priority-classes
spec:
  matchConstraints:
    resourceRules:
    - {operations: [CREATE, UPDATE], apiGroups: [tekton.dev], apiVersions: [v1], resources: [pipelineruns, pipelines]}
  variables:
  # A namespace lists its classes in an annotation, such as "release,nightly".
  - name: allowed
    expression: "[''] + namespaceObject.metadata.?annotations[?'example.com/priority-classes'].orValue('').split(',').map(name, name.trim())"
  - name: class
    expression: object.metadata.?labels[?'kueue.x-k8s.io/priority-class'].orValue('')
  validations:
  - expression: >-
      variables.class in variables.allowed ||
      oldObject != null && variables.class == oldObject.metadata.?labels[?'kueue.x-k8s.io/priority-class'].orValue('')
    message: The label kueue.x-k8s.io/priority-class names a class that this namespace may not use.
  # A run with no such label has the priority of its Pods.
  - expression: >-
      oldObject != null ||
      object.spec.?taskRunTemplate.?podTemplate.?priorityClassName.orValue('') in variables.allowed &&
      object.spec.?taskRunSpecs.orValue([]).all(spec, spec.?podTemplate.?priorityClassName.orValue('') in variables.allowed)
    message: A Pod template's priorityClassName names a class that this namespace may not use.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-priority-classes
spec:
  policyName: tenant-priority-classes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: example.com/tenant, operator: Exists}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-taskruns
spec:
  matchConstraints:
    resourceRules:
    - {operations: [CREATE, UPDATE], apiGroups: [tekton.dev], apiVersions: [v1], resources: [taskruns]}
  validations:
  # Add the namespace of any other controller that writes TaskRuns, such as Tekton Chains.
  - expression: >-
      ['tekton-pipelines', 'kueue-system', 'kube-system'].exists(name, 'system:serviceaccounts:' + name in request.userInfo.groups) ||
      'system:masters' in request.userInfo.groups
    message: A TaskRun by itself is not queued. Create or cancel a PipelineRun instead.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-taskruns
spec:
  policyName: tenant-taskruns
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: example.com/tenant, operator: Exists}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-orphans
spec:
  matchConstraints:
    resourceRules:
    - {operations: [DELETE], apiGroups: [tekton.dev], apiVersions: [v1], resources: [pipelineruns, taskruns]}
  variables:
  # A delete that names no policy goes by the object's finalizers.
  - name: orphans
    expression: >-
      has(request.options.orphanDependents) ? request.options.orphanDependents :
      has(request.options.propagationPolicy) ? request.options.propagationPolicy == 'Orphan' :
      'orphan' in oldObject.metadata.?finalizers.orValue([])
  validations:
  - expression: "!variables.orphans"
    message: Its Pods would go on outside its queue. Delete it without --cascade=orphan.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-orphans
spec:
  policyName: tenant-orphans
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: example.com/tenant, operator: Exists}
