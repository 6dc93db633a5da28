#!/usr/bin/env bash
# Applies an exported series to the pristine module, builds it, and runs our unit tests there.
# usage: hack/test-export.sh FOLDER
set -euo pipefail
series=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
root=$PWD
limit=1200

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@invalid
ours=$(go list -f '{{.ImportPath}}' ./apis/... ./pkg/... ./cmd/kueuectl/... | sed 's#/fork/#/#')
cp -R "$(go -C hack/tools list -m -f '{{.Dir}}' sigs.k8s.io/kueue)/." "$scratch"
cd "$scratch"
chmod -R u+w .
git init -q -b main
git add -Af
git commit -qm pristine
git tag pristine
git am -q --whitespace=nowarn "$series"/*.patch

if git grep -n 'sigs.k8s.io/kueue/fork' -- '*.go' go.mod; then
  echo "The series still imports the fork." >&2
  exit 1
fi
edited=$(git diff --numstat --diff-filter=M pristine -- '*.go' ':!*/zz_generated.*' ':!client-go' | awk '{n += $1 + $2} END {print n}')
echo "The series adds or removes $edited hand-written lines in Kueue's existing Go files. The limit is $limit."
((edited < limit))

"$root/bin/kubectl" kustomize config/tekton | grep -c kueue-hold-taskruns >/dev/null
go build ./cmd/kueue ./cmd/kueuectl
xargs go test -vet=off <<<"$ours"
