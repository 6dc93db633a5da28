apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  generateName: web-service-
spec:
  pipelineRef: {name: web-service}
  workspaces:
  - name: source
    volumeClaimTemplate:
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
