apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: checkout
  annotations: {sandbox.kueue.x-k8s.io/duration: 1s}
spec:
  workspaces: [{name: source}]
  steps:
  - name: clone
    image: busybox
    script: echo cloning
    computeResources:
      requests: {cpu: 250m, memory: 256Mi}
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: unit-tests
  annotations: {sandbox.kueue.x-k8s.io/duration: 4s}
spec:
  workspaces: [{name: source}]
  steps:
  - name: test
    image: busybox
    script: echo testing
    computeResources:
      requests: {cpu: "1", memory: 1Gi}
  sidecars:
  - name: database
    image: busybox
    script: sleep 3600
    computeResources:
      requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: build
  annotations: {sandbox.kueue.x-k8s.io/duration: 6s}
spec:
  params: [{name: platform}]
  workspaces: [{name: source}]
  stepTemplate:
    computeResources:
      requests: {cpu: "1", memory: 1Gi}
  steps:
  - name: compile
    image: busybox
    script: echo compiling
  - name: package
    image: busybox
    script: echo packaging
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: publish
spec:
  steps:
  - name: push
    image: busybox
    script: echo pushing
    computeResources:
      requests: {cpu: 100m, memory: 128Mi}
