apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: deploy
  annotations:
    kueue.x-k8s.io/lock: deploy-$(params.environment)
    kueue.x-k8s.io/supersede: deploy-$(params.environment)
    kueue.x-k8s.io/supersede-started: Finish
spec:
  params:
  - {name: environment, default: staging}
  tasks:
  - name: roll-out
    taskSpec:
      steps:
      - name: roll-out
        image: busybox
        command: [sleep, "10"]
        computeResources:
          requests: {cpu: 500m}
