{{/* The schema checks types. These checks are here because its errors cannot give a remedy. */}}
{{- define "kueue-tekton.checkKueue" -}}
{{- $kueue := .Subcharts.kueue }}
{{- $manager := $kueue.Values.controllerManager.manager }}
{{- $text := $kueue.Values.managerConfig.controllerManagerConfigYaml | default "" | fromYaml }}
{{- $config := include "kueue.managerConfig" $kueue | fromYaml }}
{{- $runs := dig "integrations" "pipelineRun" dict $config }}
{{- $reservation := $runs.reservation | default "" | toString | trim | lower }}
{{- $frameworks := dig "integrations" "frameworks" list $config }}
{{- /* With no cluster to ask, or no Tekton yet, the manager refuses the runs instead. */}}
{{- $tekton := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "pipelineruns.tekton.dev" | dig "metadata" "labels" "pipeline.tekton.dev/release" "" }}
{{- if and (regexMatch "^v?(0\\.|1\\.[0-5]\\.)" $tekton) (include "kueue-tekton.queuesRuns" .) }}
  {{- fail (printf "Tekton Pipelines %s is too old. Upgrade it to v1.6 or later, or set kueue.enabled=false." $tekton) }}
{{- else if and .Values.startUnqueuedWhileDown (or (has "pod" $frameworks) (has "statefulset" $frameworks)) }}
  {{- fail "startUnqueuedWhileDown would start runs whose Pods the frameworks pod and statefulset refuse while Kueue is down. Set both to false in kueue.managerConfig.frameworks." }}
{{- else if semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail (printf "Kubernetes %s is too old. Upgrade the cluster to 1.33 or later, or set kueue.enabled=false. With \"helm template\", pass --kube-version." .Capabilities.KubeVersion.Version) }}
{{- else if gt (len (include "kueue.fullname" $kueue)) 28 }}
  {{- fail (printf "The names of Kueue's objects would begin with %q, which is too long for its Services. Use a shorter release name, or set kueue.fullnameOverride to at most 28 characters." (include "kueue.fullname" $kueue)) }}
{{- else if not ($manager.image.repository | default "" | trim) }}
  {{- fail "kueue.controllerManager.manager.image.repository is empty. Set it to where you pushed the image." }}
{{- else if not $text.kind }}
  {{- fail (printf "kueue.managerConfig.controllerManagerConfigYaml is not a Configuration (%s). Leave it out, and put your fields in kueue.managerConfig.overrides." ($text.Error | default "it has no kind")) }}
{{- else if not $frameworks }}
  {{- fail "kueue.managerConfig leaves no framework enabled. Set one to true in kueue.managerConfig.frameworks, or set kueue.enabled=false." }}
{{- else if and $kueue.Values.enableCertManager (dig "internalCertManagement" "enable" false $config) }}
  {{- fail "kueue.enableCertManager contradicts internalCertManagement.enable in kueue.managerConfig. Turn one of them off." }}
{{- else if not (has $reservation (list "" "paced" "alltasks" "largesttask" "ondemand" "runonly")) }}
  {{- fail (printf "integrations.pipelineRun.reservation in kueue.managerConfig is %q. Use AllTasks, LargestTask, OnDemand, Paced or RunOnly." (toString $runs.reservation)) }}
{{- else if not (has ($runs.stepRequests | default "" | toString | trim | lower) (list "" "sum" "largest")) }}
  {{- fail (printf "integrations.pipelineRun.stepRequests in kueue.managerConfig is %q. Use Sum or Largest." (toString $runs.stepRequests)) }}
{{- else if not (has ($runs.order | default "" | toString | trim | lower) (list "" "oldestfirst" "shortestfirst")) }}
  {{- fail (printf "integrations.pipelineRun.order in kueue.managerConfig is %q. Use OldestFirst or ShortestFirst." (toString $runs.order)) }}
{{- end }}
{{- if and (not (include "kueue-tekton.hasPartialPreemption" .)) (not (has $reservation (list "" "alltasks"))) }}
  {{- fail (printf "integrations.pipelineRun.reservation in kueue.managerConfig is %s, which needs the feature gate PartialPreemption. Turn the gate on, or remove the reservation." $runs.reservation) }}
{{- end }}
{{- end }}

{{- define "kueue-tekton.checkQueues" -}}
{{- $queues := .Values.queues }}
{{- $namespaces := include "kueue-tekton.namespaces" . | fromJsonArray }}
{{- $quota := include "kueue-tekton.quota" . | fromJson }}
{{- $runs := "tekton.dev/pipelineruns" }}
{{- $label := "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" }}
{{- $name := $queues.name | default "" | trim }}
{{- if not (include "kueue-tekton.queuesRuns" .) }}
  {{- fail "queues.enabled makes a queue for PipelineRuns, but kueue.managerConfig.frameworks turns tekton.dev/pipelinerun off. Turn it on, or set queues.enabled=false." }}
{{- else if not (regexMatch $label $name) }}
  {{- fail (printf "queues.name is %q. Use 1 to 63 lower-case letters, digits and dashes." $name) }}
{{- else if not $namespaces }}
  {{- fail "queues.namespaces is empty, so no run could use the queue. List the namespaces of your runs, or set queues.enabled=false." }}
{{- else if hasKey ($queues.quota | default dict) $runs }}
  {{- fail (printf "queues.quota has %s, which queues.maxRuns sets. Remove it there, and set queues.maxRuns." $runs) }}
{{- else if not (omit $quota $runs) }}
  {{- fail "queues.quota is empty. Give it each resource that your tasks request, such as queues.quota.cpu=8." }}
{{- else if and (hasKey $quota $runs) (not (regexMatch "^[1-9][0-9]*$|^[1-9](\\.[0-9]+)?e\\+" (get $quota $runs))) }}
  {{- fail (printf "queues.maxRuns is %q, so no run could start. Use 1 or more, auto, or null for no limit." (get $quota $runs)) }}
{{- else if hasKey ($queues.clusterQueue | default dict) "resourceGroups" }}
  {{- fail "queues.clusterQueue.resourceGroups contradicts queues.quota. Remove it, or set queues.enabled=false and create the queues yourself." }}
{{- end }}
{{- range $resource, $amount := $quota }}
  {{- if not (regexMatch "^([0-9]+\\.?[0-9]*|\\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$" $amount) }}
    {{- fail (printf "queues.quota.%s is %q. Use a quantity such as 8, 500m or 32Gi, or null to leave the resource out." $resource $amount) }}
  {{- end }}
{{- end }}
{{- range $namespaces }}
  {{- if not (regexMatch $label .) }}
    {{- fail (printf "queues.namespaces has %q, which cannot name a namespace. Use one entry for each, as in --set 'queues.namespaces={a,b}'." .) }}
  {{- else if has . (list "kube-system" $.Release.Namespace) }}
    {{- fail (printf "queues.namespaces has %q, where Kueue queues nothing: it skips kube-system and its own namespace. Install with --namespace kueue-system, or name another namespace." .) }}
  {{- end }}
{{- end }}
{{- end }}
