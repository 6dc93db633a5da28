apiVersion: v1
kind: ServiceAccount
metadata:
  name: kueue-queues
  namespace: kueue-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kueue-queues
rules:
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, clusterqueues, localqueues]
  resourceNames: [pipelines]
  verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kueue-queues
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-queues}
subjects:
- {kind: ServiceAccount, name: kueue-queues, namespace: kueue-system}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kueue-queues
  namespace: kueue-system
spec:
  # A Job cannot be edited and kubectl does not prune, so this one makes way for the next.
  ttlSecondsAfterFinished: 60
  backoffLimit: 0
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/component: queues}
    spec:
      serviceAccountName: kueue-queues
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: apply
        image: kueue-tekton
        imagePullPolicy: IfNotPresent
        command: [/apply-queues, /queues/queues.yaml]
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {cpu: 500m, memory: 128Mi}
        volumeMounts:
        - {name: queues, mountPath: /queues, readOnly: true}
      volumes:
      - name: queues
        configMap: {name: kueue-queues}
