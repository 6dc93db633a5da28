apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: deploy-production-
  labels:
    kueue.x-k8s.io/queue-name: pipelines
  annotations:
    kueue.x-k8s.io/lock: production
spec:
  pipelineSpec:
    tasks:
    - name: roll-out
      taskSpec:
        metadata:
          annotations: {sandbox.kueue.x-k8s.io/duration: 6s}
        steps:
        - name: roll-out
          image: busybox
          command: [sleep, "6"]
          computeResources:
            requests: {cpu: "1", memory: 64Mi}
