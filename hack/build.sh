#!/usr/bin/env bash
# Builds one program into bin/, and shows that a long build is alive.
# usage: hack/build.sh MODULE_DIR NAME PACKAGE
set -euo pipefail
cd "$(dirname "$0")/.."
output=$PWD/bin/$2

ldflags="-s -w"
if [[ $3 == k8s.io/kubernetes/* ]]; then
  # Kubernetes decides from its own version which APIs to serve.
  version=$(go -C "$1" list -m -f '{{.Version}}' k8s.io/kubernetes)
  IFS=. read -r major minor _ <<<"${version#v}"
  stamp=k8s.io/component-base/version
  ldflags+=" -X $stamp.gitVersion=$version -X $stamp.gitMajor=$major -X $stamp.gitMinor=$minor"
elif [[ $1 == . && $3 == sigs.k8s.io/kueue/* ]]; then
  ldflags+=" -X sigs.k8s.io/kueue/pkg/version.GitVersion=$(hack/version.sh)"
fi

echo "Building bin/$2"
# With -v, go names each package that it compiles. Every other line is a message for the user.
go -C "$1" build -v -ldflags "$ldflags" -o "$output" "$3" 2>&1 | {
  compiled=0 shown=$SECONDS
  while IFS= read -r line; do
    case $line in
    "go: downloading "*) ;;
    *[[:space:]]*) echo "$line" >&2 ;;
    *) compiled=$((compiled + 1)) ;;
    esac
    if ((SECONDS - shown >= 10)); then
      shown=$SECONDS
      echo "  ${SECONDS}s, $compiled packages compiled: $line"
    fi
  done
}
