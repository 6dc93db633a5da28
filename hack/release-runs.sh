#!/usr/bin/env bash
# Hands every PipelineRun that Kueue holds over to Tekton, in all namespaces. Run it once this Kueue is gone.
# The runs then start at once, with no quota. It is safe to run again.
set -euo pipefail
label=kueue.x-k8s.io/hold-tasks
runs=pipelineruns.v1.tekton.dev

policies=$(kubectl get validatingadmissionpolicy kueue-require-task-gate kueue-keep-managed-by --ignore-not-found -o name)
if [[ -n $policies ]]; then
  echo "Kueue's admission policies are still installed, and would hold each new task. Uninstall Kueue first." >&2
  exit 1
fi

# usage: list RESOURCE SELECTOR CONDITION
list() {
  kubectl get "$1" --all-namespaces --selector "$2" -o go-template="{{range .items}}{{if $3}}{{.metadata.namespace}} {{.metadata.name}}{{println}}{{end}}{{end}}"
}

# usage: each RESOURCE SELECTOR CONDITION VERB FLAG...
each() {
  list "$1" "$2" "$3" | while read -r namespace name; do
    kubectl "$4" "$1" "$name" --namespace "$namespace" "${@:5}" || { echo "$namespace/$name may have changed meanwhile. Run this again." >&2; exit 1; }
  done
}

# usage: start RESOURCE SELECTOR CONDITION PENDING_STATUS
start() {
  # The test keeps a cancel that comes meanwhile.
  each "$1" "$2" "and ($3) (eq (print .spec.status) \"$4\")" patch --type json \
    --patch "[{op: test, path: /spec/status, value: $4}, {op: remove, path: /spec/status}]"
}

# shellcheck disable=SC2016 # $patch is a key of the patch.
each pods $label .spec.schedulingGates patch --patch '{"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/task", "$patch": "delete"}]}}'

# A run or a lone TaskRun that its owner made Pending stays so.
held="or (eq (index .metadata.labels \"$label\") \"true\") (and .metadata.annotations (index .metadata.annotations \"kueue.x-k8s.io/released-by-owner\"))"
start taskruns.v1.tekton.dev $label "or ($held) (index .metadata.labels \"tekton.dev/pipelineRun\")" TaskRunPending
start $runs "$label,!kueue.x-k8s.io/remote" "$held" PipelineRunPending
# Without the label, a Kueue that is installed later leaves the run alone.
each $runs "$label,!kueue.x-k8s.io/remote" "and ($held) (not .status.completionTime)" label "$label-"

# Stock Kueue would count these Workloads for ever, and their finalizers would keep a namespace from being deleted.
unfinished='and .metadata.finalizers .metadata.ownerReferences (eq (index .metadata.ownerReferences 0).kind "PipelineRun" "TaskRun")'
each workloads.v1beta2.kueue.x-k8s.io "" "$unfinished" delete --wait=false
each workloads.v1beta2.kueue.x-k8s.io "" "$unfinished" patch --type merge --patch '{"metadata": {"finalizers": null}}'

remote=$(list $runs kueue.x-k8s.io/remote 'not .status.completionTime')
if [[ -n $remote ]]; then
  printf 'These runs are for a worker, so Tekton will never start them here. Delete them here and on the workers:\n%s\n' "$remote" >&2
  exit 1
fi
