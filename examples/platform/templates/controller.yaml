{{- $name := printf "%s-runs" .Release.Name }}
{{- $queues := (get .Values "kueue-tekton").queues }}
{{- if and .Values.kueue.enabled (not (has .Values.runNamespace $queues.namespaces)) }}
  {{- fail (printf "runNamespace is %q, which would have no queue. Add it to kueue-tekton.queues.namespaces." .Values.runNamespace) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
---
# The controller makes runs. Only the installer makes Pipelines.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .Values.runNamespace }}
rules:
- {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [create]}
{{- if .Values.kueue.enabled }}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote .Values.runNamespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
    spec:
      serviceAccountName: {{ $name }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: controller
        image: {{ quote .Values.controller.image }}
        command: [/bin/sh, -c, {{ .Files.Get "controller/controller.sh" | toJson }}]
        env:
        - {name: KUEUE_ENABLED, value: {{ quote .Values.kueue.enabled }}}
        - {name: QUEUE, value: {{ quote $queues.name }}}
        - {name: RUN_NAMESPACE, value: {{ quote .Values.runNamespace }}}
        - {name: SECONDS_BETWEEN_RUNS, value: {{ int .Values.controller.secondsBetweenRuns | quote }}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
