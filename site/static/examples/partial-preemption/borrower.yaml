apiVersion: batch/v1
kind: Job
metadata:
  name: frames
  labels:
    kueue.x-k8s.io/queue-name: borrower
  annotations:
    kueue.x-k8s.io/partial-preemption: "true"
spec:
  parallelism: 10
  completions: 100
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-downscale-min-count: "4"
    spec:
      restartPolicy: Never
      containers:
      - name: render
        image: busybox
        command: [sleep, "600"]
        resources:
          requests: {cpu: 1}
