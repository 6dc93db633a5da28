apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
spec:
  clusterQueue: cluster-queue
