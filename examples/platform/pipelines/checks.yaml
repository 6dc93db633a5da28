apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: checks
  annotations:
    # Only the sandbox reads this.
    sandbox.kueue.x-k8s.io/duration: 1s
spec:
  tasks:
  - name: lint
    taskSpec:
      steps:
      - name: lint
        image: busybox
        command: [sleep, "10"]
        computeResources:
          requests: {cpu: 500m, memory: 128Mi}
  - name: test
    runAfter: [lint]
    taskSpec:
      steps:
      - name: test
        image: busybox
        command: [sleep, "20"]
        computeResources:
          requests: {cpu: "1", memory: 256Mi}
