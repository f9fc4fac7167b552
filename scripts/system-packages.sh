#!/usr/bin/env bash
# Installs the Debian packages that are missing. With "lint", "fuzz" or "test", also those for that.
set -euo pipefail

packages=(g++ make cmake ninja-build ccache git python3-dev python3-venv
  libcli11-dev libdeflate-dev libexpat1-dev libfmt-dev libgmock-dev libhwy-dev libsimdjson-dev
  libsqlite3-dev libssl-dev libxlsxwriter-dev libyaml-cpp-dev openssl zlib1g-dev)
if [[ "${1:-}" == lint ]]; then
  packages+=(clang-format clang-tidy-22)
elif [[ "${1:-}" == fuzz ]]; then
  packages+=(clang libclang-rt-dev llvm)
elif [[ "${1:-}" == test ]]; then
  packages+=(chromium-headless-shell fonts-dejavu-core fonts-inter fish zsh g++-aarch64-linux-gnu
    qemu-user {libdeflate-dev,libfmt-dev,libgtest-dev,libhwy-dev,zlib1g-dev}:arm64)
fi

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. Going on in the hope that these are installed: ${packages[*]}" >&2
  exit 0
fi

installed=$(dpkg-query -W -f '${Package}:${Architecture} ${db:Status-Status}\n')
own=$(dpkg --print-architecture)
missing=()
for package in "${packages[@]}"; do
  lines=$(printf '%s installed\n' "$package"{,":$own",:all})
  grep -qxF "$lines" <<<"$installed" || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing ${missing[*]}"
[[ "${missing[*]}" != *:arm64* ]] || "${as_root[@]}" dpkg --add-architecture arm64
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"
