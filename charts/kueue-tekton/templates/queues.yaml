{{- /*
Queues cannot be created until Kueue's CRDs and webhooks are ready, so a Job waits and applies them.
It is no hook, because Helm, Argo CD and Flux each treat hooks in their own way. Its name changes with
its input, so each of them replaces it exactly when there is something to apply.
*/}}
{{- if and .Values.kueue.enabled .Values.queues.enabled }}
{{- include "kueue-tekton.checkQueues" . }}
{{- $kueue := .Subcharts.kueue }}
{{- $name := printf "%s-queues" (include "kueue.fullname" $kueue) }}
{{- $labels := omit (include "kueue.labels" $kueue | fromYaml) "control-plane" | toJson }}
{{- $queues := include "kueue-tekton.queues" . }}
{{- $pod := include "kueue-tekton.queuesPod" $kueue }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
rules:
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, clusterqueues, localqueues]
  resourceNames: [{{ trim .Values.queues.name | quote }}]
  verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
data:
  queues.yaml: |
    {{- $queues | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ trunc 54 $name | trimSuffix "-" }}-{{ print $queues $pod | sha256sum | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
spec:
  # The program retries by itself whatever may pass.
  backoffLimit: 0
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/component: queues}
    spec:
      {{- $pod | nindent 6 }}
{{- end }}
