apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: nightly-
  labels:
    kueue.x-k8s.io/queue-name: pipelines
  annotations:
    kueue.x-k8s.io/interruptible-tasks: test
spec:
  pipelineSpec:
    tasks:
    - name: test
      matrix:
        params:
        - {name: shard, value: [a, b, c, d, e, f]}
      taskSpec:
        metadata:
          annotations: {sandbox.kueue.x-k8s.io/duration: 20s}
        params:
        - name: shard
        steps:
        - name: test
          image: busybox
          command: [sleep, "20"]
          computeResources:
            requests: {cpu: "1", memory: 64Mi}
