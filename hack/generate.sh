#!/usr/bin/env bash
# Writes the generated files, or checks that they are current.
# usage: hack/generate.sh write|verify
set -euo pipefail
cd "$(dirname "$0")/.."
crds=third_party/kueue/config/components/crd/bases
role=config/components/pipelinerun/role.yaml

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
bin/controller-gen crd:generateEmbeddedObjectMeta=true paths=sigs.k8s.io/kueue/apis/... "output:crd:dir=$fresh/crds"
bin/controller-gen rbac:roleName=kueue-pipelinerun-manager-role paths=./pkg/... "output:rbac:dir=$fresh"

if [[ ${1:-} == write ]]; then
  cp "$fresh"/crds/* $crds
  cp "$fresh/role.yaml" $role
elif ! diff -ru $crds "$fresh/crds" || ! diff -u $role "$fresh/role.yaml"; then
  echo "Generated output is stale. Run 'make generate', and see CONTRIBUTING.md if it changes third_party/kueue." >&2
  exit 1
fi
