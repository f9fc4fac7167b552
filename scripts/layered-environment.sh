#!/usr/bin/env bash
# Usage: layered-environment.sh FOLDER GROUP BASE
# Makes a virtual environment with one of pyproject.toml's dependency groups. All that it lacks comes
# from the environment BASE, tensorprobe too. Where the group pins a version, that wins.
set -euo pipefail
folder=$1
base=$3
packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

[[ -x "$folder/bin/python" ]] || "$base/bin/python" -m venv --without-pip "$folder"
grep -v -e '^numpy==' -e '^pandas==' -e '^torch==' constraints.txt >"$folder/constraints.txt"
install=(install --group "$2" --constraint "$folder/constraints.txt")
echo "Installing the '$2' packages into $folder"
rm -f "$(packages "$folder")/base.pth"
"$base/bin/uv" pip "${install[@]}" --python "$folder" --quiet --compile-bytecode ||
  "$base/bin/python" -m pip --python "$folder/bin/python" "${install[@]}"

echo "import site; site.addsitedir('$(packages "$base")')" >"$(packages "$folder")/base.pth"
sed "s|$(realpath "$base")/bin|$(realpath "$folder")/bin|" "$base/bin/tensorprobe" >"$folder/bin/tensorprobe"
chmod +x "$folder/bin/tensorprobe"
