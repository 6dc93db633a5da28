# Stands in for a platform's controller. All that it knows of Kueue is KUEUE_ENABLED and one label.
set -eu
labels={}
if [ "$KUEUE_ENABLED" = true ]; then
  labels="{kueue.x-k8s.io/queue-name: '$QUEUE'}"
  # On a first install, a run that came before Kueue's webhooks would not be queued.
  until kubectl get localqueue "$QUEUE" --namespace "$RUN_NAMESPACE"; do sleep 2; done
fi
while true; do
  echo "---
{apiVersion: tekton.dev/v1, kind: PipelineRun, metadata: {generateName: checks-, labels: $labels}, spec: {pipelineRef: {name: checks}}}" |
    kubectl create --namespace "$RUN_NAMESPACE" --filename -
  sleep "$SECONDS_BETWEEN_RUNS"
done
