#!/usr/bin/env bash
# Writes the generated files, or checks that they are current.
# usage: hack/generate.sh write|verify
set -euo pipefail
cd "$(dirname "$0")/.."
tree=third_party/kueue
module=sigs.k8s.io/kueue
header=$tree/hack/boilerplate.go.txt
role=config/components/pipelinerun/role.yaml

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

# Most generators can only write in place. So verify starts from a clean tree, and puts it back afterwards.
if [[ ${1:-} == verify ]]; then
  hack/fork.sh verify
  trap 'rm -rf "$fresh"; git -C $tree checkout -q .; git -C $tree clean -fdq' EXIT
fi
bin/controller-gen object:headerFile=$header crd:generateEmbeddedObjectMeta=true paths=$module/apis/... output:crd:dir=$tree/config/components/crd/bases
# The chart's copy of a CRD is a template down to its versions, and from there on the same in yq's layout.
for crd in "$tree"/config/components/crd/bases/*_{workloads,clusterqueues}.yaml; do
  template=$tree/charts/kueue/templates/crd/${crd##*/}
  { sed '/^  versions:$/,$d' "$template"; bin/yq . "$crd" | sed -n '/^  versions:$/,$p'; } >"$fresh/crd"
  cp "$fresh/crd" "$template"
done
bin/conversion-gen -v 0 --go-header-file $header --output-file zz_generated.conversion.go $module/apis/{kueue,config}/v1beta1 2>"$fresh/log" || { cat "$fresh/log" >&2; exit 1; }
bin/applyconfiguration-gen -v 0 --go-header-file $header --output-dir $tree/client-go/applyconfiguration --output-pkg $module/client-go/applyconfiguration \
  --external-applyconfigurations "$(printf 'k8s.io/api/core/v1.%s:k8s.io/client-go/applyconfigurations/core/v1,' PodTemplateSpec Taint Toleration | sed 's/,$//')" \
  $module/apis/{kueue,visibility}/v1beta{1,2}
bin/controller-gen rbac:roleName=kueue-pipelinerun-manager-role paths=./pkg/... "output:rbac:dir=$fresh"

if [[ ${1:-} == write ]]; then
  cp "$fresh/role.yaml" $role
elif ! diff -u $role "$fresh/role.yaml" || git -C $tree status --porcelain | grep .; then
  echo "Generated output is stale. Run 'make generate', and see CONTRIBUTING.md if it changes $tree." >&2
  exit 1
fi
