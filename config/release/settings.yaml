# Only a source for the replacements. It is not installed.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Settings
metadata:
  name: settings
  annotations:
    config.kubernetes.io/local-config: "true"
framework: tekton.dev/pipelinerun
taskRunFramework: tekton.dev/taskrun
featureGates:
  PartialPreemption: true
retryPeriod: 500ms
pipelineRun:
  timeoutExcludesWait: true
  defaultTaskRequests: {cpu: 500m, memory: 1Gi}
