#!/usr/bin/env bash
# Builds the watcher of Pipelines-as-Code and Tekton's pruner into bin/tools, for "make test-tools".
set -euo pipefail
cd "$(dirname "$0")/.."

pac=github.com/openshift-pipelines/pipelines-as-code
pruner=github.com/tektoncd/pruner
tekton=github.com/tektoncd/pipeline
modules=("$pac@v0.37.0" "$pruner@v0.3.5" "$tekton@v1.6.0")

go -C / mod download "${modules[@]}"
cache=$(go env GOMODCACHE)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Both get the libraries of that Tekton, so that those are compiled once, for them and for "make tekton TEKTON=v1.6".
go -C "$scratch" mod init tools
go -C "$scratch" mod edit "${modules[@]/#/-require=}" -require=code.gitea.io/gitea@v1.23.8 \
  $(go mod edit -json "$cache/${modules[2]}/go.mod" | bin/yq -p json -o yaml '.Require[] | "-replace=" + .Path + "=" + .Path + "@" + .Version')
export GOFLAGS="${GOFLAGS:-} -mod=mod"
hack/build.sh "$scratch" tools/pac-watcher "$pac/cmd/pipelines-as-code-watcher"
hack/build.sh "$scratch" tools/pruner "$pruner/cmd/controller"
install -m 644 "$cache/${modules[0]}/config/300-repositories.yaml" bin/tools/repositories.yaml
