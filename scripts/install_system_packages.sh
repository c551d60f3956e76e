#!/bin/sh
# Installs the Debian packages that building, testing and linting need, and any that are given.
set -eu

packages="ccache chromium clang-format clang-tidy clangd cmake g++ git libarchive-dev libcli11-dev
  libcpp-httplib-dev libfmt-dev libgtest-dev libhwloc-dev libhwy-dev libkainjow-mustache-dev
  libmd-dev librapidcheck-dev libtbb-dev libxxhash-dev libzstd-dev ninja-build nlohmann-json3-dev
  pkg-config python3-dev python3-venv zlib1g-dev zstd $*"

if ! command -v apt-get >/dev/null; then
  echo "setup: this is not Debian; CMake will fetch the libraries that it cannot find"
  exit 0
fi

missing=""
for package in $packages; do
  dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null | grep -q '^.i' ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "setup: installing$missing"
as_root=""
[ "$(id -u)" -eq 0 ] || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
