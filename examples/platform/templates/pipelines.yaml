{{- /* Read as files, so that kustomize can read them too. Tekton copies the version to each run. */}}
{{- range $path, $_ := .Files.Glob "pipelines/*.yaml" }}
{{- if ne (base $path) "kustomization.yaml" }}
{{- $metadata := dict "namespace" $.Values.runNamespace "labels" (dict "app.kubernetes.io/version" $.Chart.Version) }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
