apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: release-
  labels:
    kueue.x-k8s.io/queue-name: pipelines
    kueue.x-k8s.io/priority-class: release
spec:
  pipelineSpec:
    tasks:
    - name: build
      taskSpec:
        metadata:
          annotations: {sandbox.kueue.x-k8s.io/duration: 5s}
        steps:
        - name: build
          image: busybox
          command: [sleep, "5"]
          computeResources:
            requests: {cpu: "2", memory: 64Mi}
    - name: publish
      runAfter: [build]
      taskSpec:
        metadata:
          annotations: {sandbox.kueue.x-k8s.io/duration: 3s}
        steps:
        - name: publish
          image: busybox
          command: [sleep, "3"]
          computeResources:
            requests: {cpu: "2", memory: 64Mi}
