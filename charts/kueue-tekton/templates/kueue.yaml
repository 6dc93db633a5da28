{{- /*
Some of Kueue's objects need fields that its values cannot set. "make chart" moves their
templates into "kueue.amended", and they are rendered here with those fields.
*/}}
{{- if .Values.kueue.enabled }}
{{- include "kueue-tekton.checkKueue" . }}
{{- $kueue := dict "BasePath" (printf "%s/charts/kueue/templates" (dir .Template.BasePath)) | set (omit .Subcharts.kueue "Template") "Template" }}
{{- $frameworks := $kueue.Values.managerConfig.frameworks }}
{{- if and $frameworks (not (hasKey $frameworks "tekton.dev/taskrun")) (include "kueue-tekton.queuesTaskRunsByDefault" .) }}
  {{- $_ := set $frameworks "tekton.dev/taskrun" true }}
{{- end }}
{{- if .Values.highAvailability }}
  {{- $manager := $kueue.Values.controllerManager }}
  {{- $_ := set $manager "replicas" (max 2 $manager.replicas) }}
  {{- $_ := set $manager.podDisruptionBudget "enabled" true }}
  {{- $apart := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" (include "kueue.selectorLabels" $kueue | fromYaml)) }}
  {{- $_ := set $manager "topologySpreadConstraints" ($manager.topologySpreadConstraints | default (list $apart)) }}
{{- end }}
{{- $service := printf "%s-webhook-service" (include "kueue.fullname" $kueue) }}
{{- $ownCerts := dig "internalCertManagement" "enable" (not $kueue.Values.enableCertManager) (include "kueue.managerConfig" $kueue | fromYaml) }}
{{- $skipChildren := (first (.Files.Get "files/skip_children.yaml" | fromYaml).webhooks).matchConditions }}
{{- if not (include "kueue-tekton.queuesRuns" .) }}
  {{- /* Only the framework's controller has the Pod integration see the Pods that the second condition skips. */}}
  {{- $skipChildren = slice $skipChildren 0 1 }}
{{- end }}
{{- $ourWebhooks := dict }}
{{- range .Files.Get "files/webhooks.yaml" | splitList "\n---\n" }}
  {{- $_ := set $ourWebhooks (fromYaml .).kind (fromYaml .).webhooks }}
{{- end }}

{{- range include "kueue.amended" $kueue | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $kind := $object.kind | default "" }}
{{- if $object.Error }}
  {{- fail (printf "A value under kueue makes Kueue's chart render invalid YAML. Compare your values with its values.yaml: %s" $object.Error) }}

{{- else if eq $kind "CustomResourceDefinition" }}
  {{- /* Deleting a CRD deletes every queue and Workload. */}}
  {{- $_ := set $object.metadata.annotations "helm.sh/resource-policy" "keep" }}
  {{- $_ := set $object.metadata.annotations "argocd.argoproj.io/sync-options" "Prune=false,Delete=false,ServerSideApply=true" }}

{{- else if eq $kind "Deployment" }}
  {{- $stop := ($.Files.Get "files/graceful_stop.yaml" | fromYaml).spec.template.spec }}
  {{- $pod := $object.spec.template.spec }}
  {{- $_ := set $pod "terminationGracePeriodSeconds" $stop.terminationGracePeriodSeconds }}
  {{- $_ := merge (first $pod.containers) (first $stop.containers) }}

{{- else if $object.aggregationRule }}
  {{- /* Kubernetes can bring back a deleted aggregated role without Helm's marks, which blocks the uninstall and the next install. */}}
  {{- $_ := merge $object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}

{{- else if and $ownCerts (eq $kind "APIService") }}
  {{- /* As in config/components/visibility. */}}
  {{- $_ := unset $object.spec "insecureSkipTLSVerify" }}
  {{- $_ := mergeOverwrite $object.spec.service (dict "name" $service "port" 8082) }}

{{- else if and $ownCerts (eq $kind "Service") }}
  {{- $_ := merge (first $object.spec.ports) (dict "name" "webhook") }}
  {{- $_ := set $object.spec "ports" (append $object.spec.ports (dict "name" "visibility" "port" 8082 "protocol" "TCP" "targetPort" 8082)) }}

{{- else if $object.webhooks }}
  {{- $pod := dict }}
  {{- range $object.webhooks }}
    {{- if regexMatch "^[mv](pod|statefulset)\\.kb\\.io$" .name }}
      {{- $_ := set . "matchConditions" $skipChildren }}
    {{- end }}
    {{- if regexMatch "^[mv]pod\\." .name }}
      {{- $pod = . }}
    {{- end }}
  {{- end }}
  {{- range get $ourWebhooks $object.kind }}
    {{- if and (eq .name "mpipelinerun-named.kb.io") (or $.Values.startUnqueuedWhileDown (not (include "kueue-tekton.queuesRuns" $))) }}
      {{- $_ := set . "failurePolicy" "Ignore" }}
    {{- end }}
    {{- $_ := mergeOverwrite .clientConfig.service (dict "name" $service "namespace" $.Release.Namespace) }}
    {{- $_ := set $object "webhooks" (append $object.webhooks (merge . (pick $pod "namespaceSelector"))) }}
  {{- end }}
{{- end }}
{{- with $object }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
