apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: pull-request-
  labels:
    kueue.x-k8s.io/queue-name: pipelines
    kueue.x-k8s.io/priority-class: pull-request
spec:
  pipelineSpec:
    tasks:
    - name: check
      taskSpec:
        metadata:
          annotations: {sandbox.kueue.x-k8s.io/duration: 8s}
        steps:
        - name: check
          image: busybox
          command: [sleep, "8"]
          computeResources:
            requests: {cpu: "2", memory: 64Mi}
