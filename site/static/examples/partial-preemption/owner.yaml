apiVersion: batch/v1
kind: Job
metadata:
  name: report
  labels:
    kueue.x-k8s.io/queue-name: owner
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: report
        image: busybox
        command: [sleep, "60"]
        resources:
          requests: {cpu: 1}
