{{- /* The policies, the roles and the separate webhooks of config/components/pipelinerun. A cluster has one Kueue, so their names are fixed. */}}
{{- if .Values.kueue.enabled }}
{{- $kueue := .Subcharts.kueue }}
{{- $files := list "policies" "role" "role_binding" "viewer_role" }}
{{- if include "kueue-tekton.queuesRuns" . }}
  {{- $files = append $files "own_webhooks" }}
{{- end }}
{{- if include "kueue-tekton.hasMutatingPolicies" . }}
  {{- $files = concat $files (list "hold_policies" "outage_policies") }}
{{- end }}
{{- $skipOwn := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace) }}
{{- $managed := dig "managedJobsNamespaceSelector" (dict "matchExpressions" (list $skipOwn)) (include "kueue.managerConfig" $kueue | fromYaml) }}
{{- range $file := $files }}
{{- range $.Files.Get (printf "files/%s.yaml" $file) | splitList "\n---\n" }}
{{- $object := merge (fromYaml .) (dict "metadata" (dict "labels" (include "kueue.labels" $kueue | fromYaml))) }}
{{- if $object.metadata.namespace }}
  {{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- end }}
{{- if and (eq $object.kind "MutatingAdmissionPolicy") (eq $object.metadata.name "kueue-hold-runs") }}
  {{- $_ := set $object.spec.matchConstraints "namespaceSelector" $managed }}
{{- end }}
{{- range $object.subjects }}
  {{- $_ := mergeOverwrite . (dict "name" (printf "%s-controller-manager" (include "kueue.fullname" $kueue)) "namespace" $.Release.Namespace) }}
{{- end }}
{{- range $object.webhooks }}
  {{- $_ := mergeOverwrite .clientConfig.service (dict "name" (printf "%s-webhook-service" (include "kueue.fullname" $kueue)) "namespace" $.Release.Namespace) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
