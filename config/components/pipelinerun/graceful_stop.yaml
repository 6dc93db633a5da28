# A manager that is being replaced goes on answering until the API server has stopped calling it. A run would be refused in between.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kueue-controller-manager
  namespace: kueue-system
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 15
      containers:
      - name: manager
        lifecycle:
          preStop:
            sleep: {seconds: 5}
