#!/usr/bin/env bash
# Prints the version, which names Kueue's release and then ours.
set -euo pipefail
cd "$(dirname "$0")/.."
echo "$(awk '$1 == "sigs.k8s.io/kueue" && $2 ~ /^v/ {print $2}' hack/tools/go.mod)-tekton.$(tr -d '[:space:]' <VERSION)"
