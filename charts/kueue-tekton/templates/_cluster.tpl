{{/* Each of these is "true" or empty. */}}
{{- define "kueue-tekton.queuesRuns" -}}
{{- if has "tekton.dev/pipelinerun" (dig "integrations" "frameworks" list (include "kueue.managerConfig" .Subcharts.kueue | fromYaml)) }}true{{ end }}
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
