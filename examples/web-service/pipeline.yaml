# The pipeline of "make demo". The duration annotations tell the sandbox how long each simulated Pod runs.
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: web-service
spec:
  params:
  - name: platforms
    type: array
    default: [amd64, arm64]
  - name: publish
    default: "false"
  workspaces:
  - name: source
  tasks:
  - name: checkout
    taskRef: {name: checkout}
    workspaces: [{name: source}]
  - name: unit-tests
    runAfter: [checkout]
    taskRef: {name: unit-tests}
    workspaces: [{name: source}]
  - name: build
    runAfter: [checkout]
    taskRef: {name: build}
    workspaces: [{name: source}]
    matrix:
      params:
      - {name: platform, value: "$(params.platforms[*])"}
  - name: publish
    runAfter: [build, unit-tests]
    taskRef: {name: publish}
    when:
    - {input: $(params.publish), operator: in, values: ["true"]}
  finally:
  - name: notify
    taskSpec:
      steps:
      - name: notify
        image: busybox
        script: echo finished
        computeResources:
          requests: {cpu: 100m, memory: 64Mi}
