apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: sample-
  labels:
    kueue.x-k8s.io/queue-name: user-queue
  annotations:
    # Only the sandbox reads this: its simulated Pods end after two seconds.
    sandbox.kueue.x-k8s.io/duration: 2s
spec:
  pipelineSpec:
    tasks:
    - name: fetch
      taskSpec:
        steps:
        - name: fetch
          image: busybox
          script: sleep 2
          computeResources:
            requests: {cpu: 500m, memory: 256Mi}
    - name: build
      runAfter: [fetch]
      matrix:
        params:
        - {name: platform, value: [amd64, arm64]}
      taskSpec:
        params:
        - name: platform
        steps:
        - name: build
          image: busybox
          script: sleep 2
          computeResources:
            requests: {cpu: "2", memory: 2Gi}
