#!/usr/bin/env bash
# Keeps third_party/kueue and patches/ in step. See CONTRIBUTING.md.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
tree=third_party/kueue
module=sigs.k8s.io/kueue
# The series and the commit that were last known to match. Anything beyond them is somebody's work.
synced_series=$tree/.git/synced-series
synced_ref=refs/fork/synced

die() { echo "fork: $*" >&2; exit 1; }

scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

# Personal settings such as diff.noprefix would change the bytes of a patch, and a hook exports GIT_DIR.
plain_git() {
  env -u GIT_DIR -u GIT_WORK_TREE -u GIT_INDEX_FILE GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 \
    GIT_COMMITTER_NAME=fork GIT_COMMITTER_EMAIL=fork@invalid git -c gc.auto=0 "$@"
}
in_tree() { plain_git -C "$tree" "$@"; }

series() { tr -d '\r' <patches/series | awk 'NF && $1 !~ /^#/ {print $1}'; }
pinned_version() { awk -v m=$module '$1 == m && $2 ~ /^v/ {print $2}' hack/tools/go.mod; }
series_hash() { { pinned_version; series | while read -r p; do echo "$p"; cat "patches/$p"; done; } | git hash-object --stdin; }

record_sync() {
  series_hash >"$synced_series"
  in_tree update-ref $synced_ref HEAD
}

require_committed() {
  [[ -d $tree/.git ]] || die "$tree is missing; run 'make apply'"
  if [[ -d $tree/.git/rebase-apply || -d $tree/.git/rebase-merge ]]; then
    die "a rebase or 'git am' is in progress in $tree; finish or abort it first"
  fi
  local changes
  changes=$(in_tree status --porcelain)
  [[ -z $changes ]] || die "$tree has uncommitted changes; commit or stash them there first:"$'\n'"$changes"
}

# Commits the pinned module as the tag "upstream". go.sum in hack/tools vouches for its content.
import_upstream() {
  local version source
  version=$(pinned_version)
  [[ -d $tree/.git ]] && in_tree rev-parse -q --verify "refs/tags/upstream-$version" >/dev/null && return
  echo "fork: fetching $module@$version"
  go -C hack/tools mod download $module
  source=$(go -C hack/tools list -m -f '{{.Dir}}' $module)
  cp -R "$source" "$scratch/upstream"
  chmod -R u+w "$scratch/upstream"
  plain_git -C "$scratch/upstream" init -q -b upstream
  plain_git -C "$scratch/upstream" add -Af
  plain_git -C "$scratch/upstream" -c user.name=upstream -c user.email=upstream@invalid commit -qm "Kueue $version"
  [[ -d $tree/.git ]] || plain_git init -q -b fork "$tree"
  in_tree fetch -q "$scratch/upstream" "upstream:refs/tags/upstream-$version"
}

apply() {
  local patch patches=()
  for patch in $(series); do
    [[ -f patches/$patch ]] || die "patches/series lists $patch, which does not exist; restore it or drop the line"
    patches+=("$root/patches/$patch")
  done
  [[ -f $synced_series && $(<"$synced_series") == "$(series_hash)" ]] && return
  if [[ -d $tree/.git ]]; then
    require_committed
    if in_tree rev-parse -q --verify HEAD >/dev/null && [[ $(in_tree rev-parse HEAD) != "$(in_tree rev-parse -q --verify $synced_ref)" ]]; then
      die "patches/ changed, and $tree has commits that were never extracted." \
        "Run 'make extract' to replace patches/ with them, or set them aside:" \
        "git -C $tree branch saved && git -C $tree reset --hard $synced_ref"
    fi
  elif [[ -n $(ls -A $tree 2>/dev/null) ]]; then
    die "$tree exists but is not a git repository; move it away"
  fi
  import_upstream
  rm -f "$synced_series"
  in_tree checkout -q -B fork "upstream-$(pinned_version)"
  in_tree tag -f upstream >/dev/null
  in_tree update-ref $synced_ref HEAD
  # In one command, so that 'git am --continue' goes on with the rest.
  in_tree am -k -3 --keep-cr --whitespace=nowarn --committer-date-is-author-date "${patches[@]}" ||
    die "a patch does not apply. Mend it in $tree, run 'git add' and 'git am --continue' there, then run 'make extract'"
  record_sync
}

# Writes one patch per commit into the folder $1, named after its subject.
write_patches() {
  local commit name
  mkdir "$1"
  : >"$1/series"
  for commit in $(in_tree rev-list --reverse upstream..HEAD); do
    name=$(in_tree log -1 --format=%f "$commit" | tr '[:upper:]' '[:lower:]').patch
    [[ ! -e $1/$name ]] || die "two commits in $tree would both become $name; reword one"
    in_tree format-patch -1 -k --stdout --zero-commit --no-signature --no-stat --full-index --no-renames "$commit" >"$1/$name"
    echo "$name" >>"$1/series"
  done
}

extract() {
  require_committed
  write_patches "$scratch/patches"
  rm -f patches/*.patch
  cp "$scratch"/patches/* patches/
  record_sync
}

verify() {
  require_committed
  write_patches "$scratch/patches"
  diff -ru patches "$scratch/patches" || die "patches/ does not match the commits in $tree; run 'make extract'"
}

case ${1:-} in
apply | extract | verify) "$1" ;;
*) die "usage: hack/fork.sh apply|extract|verify" ;;
esac
