apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: borrower
  annotations:
    kueue.x-k8s.io/partial-preemption: "true"
spec:
  entrypoint: python -c "import time; time.sleep(3600)"
  submissionMode: HTTPMode
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
          - name: ray
            image: rayproject/ray:2.52.0
            resources:
              requests: {cpu: 2}
    workerGroupSpecs:
    - groupName: workers
      replicas: 8
      minReplicas: 4
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
          - name: ray
            image: rayproject/ray:2.52.0
            resources:
              requests: {cpu: 1}
