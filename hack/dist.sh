#!/usr/bin/env bash
# Makes what is shipped. IMAGE, ARCH and DIST come from the Makefile.
# usage: hack/dist.sh chart|manifests|image|push|kueuectl|checksums...
set -euo pipefail
cd "$(dirname "$0")/.."
tree=third_party/kueue
version=$(hack/version.sh)

die() { echo "dist: $*" >&2; exit 1; }

image=$(xargs <<<"$IMAGE")
[[ $image =~ ^([a-zA-Z0-9.-]+(:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*$ ]] ||
  die "IMAGE=$IMAGE is not a repository. Use lower case, and leave the tag out: it is always $version."
read -ra architectures <<<"$(tr ',[:upper:]' ' [:lower:]' <<<"$ARCH")"
for arch in "${architectures[@]:-}"; do
  [[ $arch == amd64 || $arch == arm64 ]] || die "ARCH=$ARCH is not supported. Use amd64, arm64 or amd64,arm64."
done

mkdir -p "$DIST"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

chart() {
  local chart=$scratch/kueue-tekton
  cp -R charts/kueue-tekton "$chart"
  mkdir "$chart/charts" "$chart/files"
  cp -R $tree/charts/kueue "$chart/charts"
  cp config/components/pipelinerun/*.yaml "$chart/files"
  cp LICENSE "$chart"
  # charts/kueue-tekton/templates/kueue.yaml renders these, with the fields that it adds.
  (
    cd "$chart/charts/kueue/templates"
    # The Deployment has a checksum of the ConfigMap, whose file is about to go.
    sed -i.bak 's|include (print .Template.BasePath "/manager/manager-config.yaml")|include "kueue.managerConfig"|' manager/manager.yaml
    rm manager/manager.yaml.bak
    {
      echo '{{- define "kueue.amended" }}'
      separator=
      for template in crd/* manager/manager{,-pdb,-config}.yaml rbac/batch_{admin,user}_role.yaml webhook/{manifests,service}.yaml visibility/apiservice_v1beta2.yaml; do
        printf '%s%s' "$separator" "$(<"$template")"
        separator='{{ "\n---\n" }}'
        rm "$template"
      done
      printf '\n{{- end }}\n'
    } >_amended.tpl
  )
  for file in "$chart"{,/charts/kueue}/Chart.yaml; do
    VERSION=$version bin/yq -i '.version = (strenv(VERSION) | sub("^v", "")) | .appVersion = strenv(VERSION)' "$file"
  done
  IMAGE=$image bin/yq -i '.kueue.controllerManager.manager.image.repository = strenv(IMAGE)' "$chart/values.yaml"
  rm -f "$DIST"/kueue-tekton-*.tgz
  bin/helm package "$chart" --destination "$DIST"
}

manifests() {
  # kustomize refuses an absolute path.
  ln -s "$PWD/config" "$scratch/config"
  mkdir "$scratch/overlay"
  echo "{resources: [../config/release], images: [{name: kueue-tekton, newName: '$image', newTag: '$version'}]}" >"$scratch/overlay/kustomization.yaml"
  bin/kubectl kustomize "$scratch/overlay" -o "$DIST/manifests.yaml"
  bin/yq 'select(.kind | test("^MutatingAdmissionPolicy") | not)' "$DIST/manifests.yaml" >"$DIST/manifests-before-1.36.yaml"
}

image_to() {
  for arch in "${architectures[@]}"; do
    # The folders stay, so that Go links again only after a change.
    GOOS=linux GOARCH=$arch hack/build.sh . "linux/$arch/manager" sigs.k8s.io/kueue/cmd/kueue
    GOOS=linux GOARCH=$arch hack/build.sh . "linux/$arch/apply-queues" ./cmd/apply-queues
  done
  bin/image "$image:$version" "$1" "${architectures[@]/#/bin/linux/}"
}
image() { image_to "$DIST/image.tar"; }
push() {
  [[ $image == */* ]] || die "IMAGE=$IMAGE names no registry. Use 'make push IMAGE=<registry>/<repository>'."
  image_to push
  echo "Pushed $image:$version"
}

kueuectl() {
  local os
  os=$(go env GOOS)
  rm -f "$DIST"/kueuectl-*
  for arch in "${architectures[@]}"; do
    GOARCH=$arch hack/build.sh . "$os/$arch/kueuectl" sigs.k8s.io/kueue/cmd/kueuectl
    cp "bin/$os/$arch/kueuectl" "$DIST/kueuectl-$os-$arch"
  done
}

checksums() {
  cp hack/release-runs.sh "$DIST"
  (cd "$DIST" && sha256sum image.tar kueue-tekton-*.tgz kueuectl-* manifests*.yaml release-runs.sh | tee SHA256SUMS)
}

for step; do
  case $step in
  chart | manifests | image | push | kueuectl | checksums) "$step" ;;
  *) die "usage: hack/dist.sh chart|manifests|image|push|kueuectl|checksums..." ;;
  esac
done
