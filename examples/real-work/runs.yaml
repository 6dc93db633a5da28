# The demo submits these in turn.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: none}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: leak}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: flaky}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: typo}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: none}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: real-work-}
spec:
  pipelineRef: {name: real-work}
  params: [{name: fault, value: broken}]
  workspaces:
  - {name: source, volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
