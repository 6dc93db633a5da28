{{/* The namespaces that get a LocalQueue, as a JSON list. */}}
{{- define "kueue-tekton.namespaces" -}}
{{- $namespaces := list }}
{{- range .Values.queues.namespaces }}
  {{- $namespaces = append $namespaces (toString . | trim) }}
{{- end }}
{{- uniq $namespaces | toJson }}
{{- end }}

{{/* The limit on runs that "auto" stands for, or nothing. */}}
{{- define "kueue-tekton.autoMaxRuns" -}}
{{- $config := include "kueue.managerConfig" .Subcharts.kueue | fromYaml }}
{{- $runs := dig "integrations" "pipelineRun" dict $config }}
{{- $isPaced := and (include "kueue-tekton.hasPartialPreemption" .) (eq "paced" ($runs.reservation | default "paced" | toString | trim | lower)) $runs.defaultTaskRequests }}
{{- $limit := ternary "" "10" (not (empty $isPaced)) }}
{{- $name := .Values.queues.name | default "" | trim }}
{{- /* The first question is whether the cluster has the kind at all. */}}
{{- if and $name (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "clusterqueues.kueue.x-k8s.io") }}
  {{- range lookup "kueue.x-k8s.io/v1beta2" "ClusterQueue" "" $name | dig "spec" "resourceGroups" list }}
    {{- range (first .flavors).resources }}
      {{- if eq .name "tekton.dev/pipelineruns" }}
        {{- $limit = .nominalQuota }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $limit }}
{{- end }}

{{/* The quota as text by resource, with the limit on runs, as JSON. */}}
{{- define "kueue-tekton.quota" -}}
{{- $quota := dict }}
{{- $maxRuns := .Values.queues.maxRuns }}
{{- if eq "auto" (toString $maxRuns | trim | lower) }}
  {{- $maxRuns = include "kueue-tekton.autoMaxRuns" . | default nil }}
{{- end }}
{{- range $resource, $amount := set (deepCopy (.Values.queues.quota | default dict)) "tekton.dev/pipelineruns" $maxRuns }}
  {{- if not (kindIs "invalid" $amount) }}
    {{- $_ := set $quota $resource (toString $amount | trim) }}
  {{- end }}
{{- end }}
{{- toJson $quota }}
{{- end }}

{{/* What the Job applies. */}}
{{- define "kueue-tekton.queues" -}}
{{- $queues := .Values.queues }}
{{- $name := trim $queues.name | quote }}
{{- $quota := include "kueue-tekton.quota" . | fromJson -}}
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: {{ $name }}
spec: {{ $queues.flavor | default dict | toJson }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: {{ $name }}
spec:
  {{- merge (deepCopy ($queues.clusterQueue | default dict)) (dict "namespaceSelector" dict) | toYaml | nindent 2 }}
  resourceGroups:
  - coveredResources: {{ keys $quota | sortAlpha | toJson }}
    flavors:
    - name: {{ $name }}
      resources:
      {{- range $resource, $amount := $quota }}
      - {name: {{ quote $resource }}, nominalQuota: {{ quote $amount }}}
      {{- end }}
{{- range include "kueue-tekton.namespaces" . | fromJsonArray }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
spec:
  clusterQueue: {{ $name }}
{{- end }}
{{- end }}

{{/* The Job's Pod, which goes where the manager's can. */}}
{{- define "kueue-tekton.queuesPod" -}}
{{- $name := printf "%s-queues" (include "kueue.fullname" .) }}
{{- $deployment := .Values.controllerManager }}
{{- $manager := $deployment.manager -}}
serviceAccountName: {{ $name }}
restartPolicy: Never
securityContext: {{ toJson $manager.podSecurityContext }}
{{- range $field, $value := pick $deployment "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
containers:
- name: apply
  image: {{ printf "%s:%v" $manager.image.repository ($manager.image.tag | default .Chart.AppVersion) | quote }}
  imagePullPolicy: {{ $manager.image.pullPolicy }}
  command: [/apply-queues, /queues/queues.yaml]
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext: {{ toJson $manager.containerSecurityContext }}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {cpu: 500m, memory: 128Mi}
  volumeMounts:
  - {name: queues, mountPath: /queues, readOnly: true}
volumes:
- name: queues
  configMap: {name: {{ $name }}}
{{- end }}
