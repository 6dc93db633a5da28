apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: shards
  labels:
    kueue.x-k8s.io/queue-name: borrower
  annotations:
    kueue.x-k8s.io/interruptible-tasks: test
spec:
  pipelineSpec:
    tasks:
    - name: test
      matrix:
        params:
        - {name: shard, value: [a, b, c, d, e, f, g, h, i, j]}
      taskSpec:
        params:
        - name: shard
        steps:
        - name: test
          image: busybox
          script: sleep 600
          computeResources:
            requests: {cpu: 1}
