#!/usr/bin/env bash
# Builds the tools around Tekton into bin/tools, for "make test-tools".
set -euo pipefail
cd "$(dirname "$0")/.."

pac=github.com/openshift-pipelines/pipelines-as-code@v0.37.0
pruner=github.com/tektoncd/pruner@v0.3.5
tekton=github.com/tektoncd/pipeline@v1.6.0
cli=github.com/tektoncd/cli@v0.43.0
triggers=github.com/tektoncd/triggers@v0.34.0

go -C / mod download "$pac" "$pruner" "$tekton" "$cli" "$triggers"
cache=$(go env GOMODCACHE)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GOFLAGS="${GOFLAGS:-} -mod=mod"

# tkn's module requires Chains and Triggers, so the three share their libraries.
cp -R "$cache/$cli" "$scratch/cli" && chmod -R u+w "$scratch/cli"
hack/build.sh "$scratch/cli" tools/tkn ./cmd/tkn
hack/build.sh "$scratch/cli" tools/chains github.com/tektoncd/chains/cmd/controller
hack/build.sh "$scratch/cli" tools/event-listener "${triggers%@*}/cmd/eventlistenersink"
mkdir -p bin/tools/triggers && install -m 644 "$cache/$triggers"/config/300-*.yaml bin/tools/triggers

# These two get the libraries of that Tekton, so that those are compiled once, for them and for "make tekton TEKTON=v1.6".
go -C "$scratch" mod init tools
go -C "$scratch" mod edit -require={"$pac","$pruner","$tekton",code.gitea.io/gitea@v1.23.8} \
  $(go mod edit -json "$cache/$tekton/go.mod" | bin/yq -p json -o yaml '.Require[] | "-replace=" + .Path + "=" + .Path + "@" + .Version')
hack/build.sh "$scratch" tools/pac-watcher "${pac%@*}/cmd/pipelines-as-code-watcher"
hack/build.sh "$scratch" tools/pruner "${pruner%@*}/cmd/controller"
install -m 644 "$cache/$pac/config/300-repositories.yaml" bin/tools/repositories.yaml
