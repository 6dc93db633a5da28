{{/* Each of these is "true" or empty. */}}
{{- define "kueue-tekton.queuesRuns" -}}
{{- $frameworks := dig "integrations" "frameworks" list (include "kueue.managerConfig" .Subcharts.kueue | fromYaml) }}
{{- if or (has "tekton.dev/pipelinerun" $frameworks) (has "tekton.dev/taskrun" $frameworks) }}true{{ end }}
{{- end }}

{{/* Where no value says whether to queue TaskRuns, a new install does, and an upgrade goes on as it was. */}}
{{- define "kueue-tekton.queuesTaskRunsByDefault" -}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-manager-config" (include "kueue.fullname" .Subcharts.kueue)) }}
{{- if and (include "kueue-tekton.queuesRuns" .) (or (not $installed) (contains "tekton.dev/taskrun" (toYaml $installed.data))) }}true{{ end }}
{{- end }}

{{/* "helm template" knows no kinds unless it is given --api-versions. The version then decides. */}}
{{- define "kueue-tekton.hasMutatingPolicies" -}}
{{- $kinds := .Capabilities.APIVersions }}
{{- if or ($kinds.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") (and (not ($kinds.Has "v1/Pod")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version)) }}true{{ end }}
{{- end }}

{{/* Is not empty if the feature gate is on, by the Configuration or by the manager's flags. */}}
{{- define "kueue-tekton.hasPartialPreemption" -}}
{{- $gate := include "kueue.managerConfig" .Subcharts.kueue | fromYaml | dig "featureGates" "PartialPreemption" false }}
{{- range .Subcharts.kueue.Values.controllerManager.featureGates }}
  {{- $gate = ternary .enabled $gate (eq .name "PartialPreemption") }}
{{- end }}
{{- if $gate }}true{{ end }}
{{- end }}
