#!/usr/bin/env bash
# Fails if a program that was written against the exported packages of the release in bin/release would no longer build.
set -euo pipefail
cd "$(dirname "$0")/.."
module=$(go list -m)
released=bin/release/api
exec 2> >(grep -v '^Ignoring internal package' >&2)

[[ -f $released ]] || (cd bin/release && ../apidiff -m -w api.new "$module" && mv api.new api)
changes=$(bin/apidiff -m -incompatible $released "$module")
if [[ -n $changes ]]; then
  printf '%s\n' "$changes" "These changes break programs that use the last release. Keep the old names, as thin wrappers if need be." >&2
  exit 1
fi
