#!/usr/bin/env bash
# Builds another release of Tekton, with its own dependencies, for "sandbox up --tekton".
# usage: hack/old-tekton.sh VERSION
set -euo pipefail
cd "$(dirname "$0")/.."

[[ ${1,,} =~ ^\ *v?([0-9]+\.[0-9]+)(\.[0-9]+)?\ *$ ]] || { echo "TEKTON=$1 is no version. Use one such as TEKTON=v1.9." >&2; exit 1; }
version=v${BASH_REMATCH[1]}${BASH_REMATCH[2]:-.0}
folder=tekton/$version
[[ ! -d bin/$folder/config ]] || exit 0

module=github.com/tektoncd/pipeline@$version
go -C / mod download "$module"
source=$(go env GOMODCACHE)/$module
for program in controller webhook resolvers; do
  # A module's archive keeps vendor/modules.txt, but none of the packages that it lists.
  GOFLAGS="${GOFLAGS:-} -mod=readonly" hack/build.sh "$source" "$folder/tekton-$program" "./cmd/$program"
done

# Tekton's release puts its version in the manifests. The folder comes last, and shows that the build is whole.
rm -rf "bin/$folder/new"
cp -R "$source/config" "bin/$folder/new"
chmod -R u+w "bin/$folder/new"
find "bin/$folder/new" -name '*.yaml' -exec sed -i.bak "s/\"devel\"/\"$version\"/" {} +
find "bin/$folder/new" -name '*.bak' -delete
mv "bin/$folder/new" "bin/$folder/config"
