#!/usr/bin/env bash
# Writes the patches, our packages, the KEPs and the site's pages as one series for Kueue's own tree.
# usage: hack/export.sh FOLDER
set -euo pipefail
output=$(mkdir -p "$1" && cd "$1" && pwd)
cd "$(dirname "$0")/.."
root=$PWD
hack/fork.sh verify

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_COMMITTER_NAME=fork GIT_COMMITTER_EMAIL=fork@invalid
git clone -q third_party/kueue "$scratch"
cd "$scratch"
git checkout -q -b series upstream

# The new commits take the last patch's author and date, so that an export is repeatable.
GIT_AUTHOR_NAME=$(git log -1 --format=%an origin/fork)
GIT_AUTHOR_EMAIL=$(git log -1 --format=%ae origin/fork)
GIT_AUTHOR_DATE=$(git log -1 --format=%aD origin/fork)
export GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_AUTHOR_DATE

# usage: rewrite FILE SED_ARGUMENT...
rewrite() { sed -E "${@:2}" "$1" >"$1.new" && mv "$1.new" "$1"; }

commit() {
  git add -Af
  git diff --cached --name-only --diff-filter=d -- '*.go' | while read -r file; do
    rewrite "$file" 's#sigs\.k8s\.io/kueue/fork/#sigs.k8s.io/kueue/#'
    if ! grep -q '^Copyright' "$file"; then
      printf '%s\n\n%s\n' "$(<hack/boilerplate.go.txt)" "$(<"$file")" >"$file.new" && mv "$file.new" "$file"
    fi
    gofmt -w "$file"
  done
  git commit -qam "$1"
}

# usage: add PATH...
add() {
  (cd "$root" && find "$@" -type f ! -name _index.md) | while read -r file; do
    [[ ! -e $file ]] || { echo "export: Kueue has a file $file too; rename ours" >&2; exit 1; }
    mkdir -p "$(dirname "$file")"
    cp "$root/$file" "$file"
  done
}

add keps
commit "Add the KEPs for partial preemption and Tekton PipelineRuns"

for patch in $(git rev-list --reverse upstream..origin/fork); do
  git diff --binary --no-renames --name-only -z "$patch^" "$patch" | xargs -0 git restore --source "$patch" --
  commit "$(git log -1 --format=%B "$patch" | sed '1s/^carry: //')"
done

add apis internal/{elasticity,pace} pkg/elastic pkg/scheduler pkg/controller/topup
commit "Add the decisions and the controller of partial preemption"
add internal/{forecast,locks,lonetask,replay,simulation,taskquota} pkg/controller/jobs pkg/util pkg/visibility cmd/kueuectl
commit "Add the PipelineRun integration"
if missing=$(cd "$root" && find pkg -type f | while read -r file; do [[ -e $scratch/$file ]] || echo "$file"; done) && [[ -n $missing ]]; then
  echo "export: no commit has these files; add their folder to hack/export.sh: $missing" >&2
  exit 1
fi

mkdir config/tekton
cp -R "$root"/config/components/{pipelinerun,visibility} "$root/config/multikueue" config/tekton
"$root/bin/yq" '.resources = ["../default"] | .components = ["pipelinerun", "visibility"]' "$root/config/default/kustomization.yaml" >config/tekton/kustomization.yaml
commit "Add the manifests of the PipelineRun integration"

add site/content/en/docs site/static
find site/content -name '*.md' | while read -r page; do
  rewrite "$page" -e 's#\]\(([^):]+\.md(\#[^)]*)?)\)#]({{< relref "\1" >}})#g' -e 's#\((\.\./)+static/#(/#'
done
commit "Document partial preemption and PipelineRuns"

# Our versions are the tested ones. Tidying drops those that only the sandbox needs.
(cd "$root" && go mod edit -json) | "$root/bin/yq" -p json -o yaml '.Require[] | select(.Path != "sigs.k8s.io/kueue") | "-require=" + .Path + "@" + .Version' | xargs go mod edit
go mod edit -go="$(go -C "$root" list -m -f '{{.GoVersion}}')"
go mod tidy
commit "Depend on Tekton Pipelines"

rm -f "$output"/*.patch
git format-patch -q --zero-commit --no-signature --output-directory "$output" upstream
echo "Wrote $(git rev-list --count upstream..HEAD) patches to $output."
