#!/usr/bin/env bash
# Unpacks the real node's programs into bin/node. It installs nothing, so no service starts on this machine.
set -euo pipefail
cd "$(dirname "$0")/.."

debian=(containerd runc containernetworking-plugins busybox-static bash-static)
# conda-forge has no newer kubelet. Kubernetes allows one to be three minor versions behind its API server.
conda=kubernetes-node=1.34.3

die() {
  echo "$*" >&2
  echo "Or copy these programs into bin/node yourself: kubelet, containerd, containerd-shim-runc-v2, ctr, runc," >&2
  echo "the CNI plugins bridge, host-local and loopback, and static builds of busybox and bash." >&2
  exit 1
}
command -v apt-get >/dev/null || die "apt-get is missing. It fetches Debian's ${debian[*]}."
command -v micromamba >/dev/null || die "micromamba is missing. It fetches conda-forge's $conda. See https://mamba.readthedocs.io to install it."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# apt downloads as a user of its own.
chmod 777 "$scratch"
(cd "$scratch" && apt-get download "${debian[@]}") || die "Could not fetch ${debian[*]}. Run 'apt-get update' and try again."
for package in "$scratch"/*.deb; do dpkg --extract "$package" "$scratch/root"; done
micromamba create --quiet --yes --no-deps --prefix "$scratch/conda" --override-channels --channel conda-forge "$conda" || die "Could not fetch $conda."

mkdir -p bin/node
for program in containerd containerd-shim-runc-v2 ctr runc bridge host-local loopback busybox bash-static kubelet; do
  install "$(find "$scratch" -type f -perm -u+x -name "$program" -print -quit)" "bin/node/${program%-static}"
done
