#!/usr/bin/env bash
# Usage: environment.sh FOLDER GROUP
# Makes a virtual environment, and installs one of pyproject.toml's dependency groups into it.
set -euo pipefail
folder=$1
install=(install --group "$2" --constraint constraints.txt)

[[ -x "$folder/bin/pip" ]] || "${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/python" -m pip install --quiet --constraint constraints.txt --upgrade pip uv
echo "Installing the '$2' packages into $folder"
# uv is much faster, but pip knows the index and the certificates that the machine is set up with.
"$folder/bin/uv" pip "${install[@]}" --python "$folder" --quiet --compile-bytecode ||
  "$folder/bin/python" -m pip "${install[@]}"
