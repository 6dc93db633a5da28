{{- /* The policies, the roles and the separate webhook of config/components/pipelinerun. A cluster has one Kueue, so their names are fixed. */}}
{{- if .Values.kueue.enabled }}
{{- $kueue := .Subcharts.kueue }}
{{- range $file := list "keep_spec" "policies" "role" "role_binding" "viewer_role" }}
{{- range $.Files.Get (printf "files/%s.yaml" $file) | splitList "\n---\n" }}
{{- $object := merge (fromYaml .) (dict "metadata" (dict "labels" (include "kueue.labels" $kueue | fromYaml))) }}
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
