#!/usr/bin/env bash
# Makes a workspace for Banking77: setup.sh DATA_FOLDER WORKSPACE
set -euo pipefail
if [ $# -ne 2 ] || [ ! -f "$1/train.csv" ] || [ ! -f "$1/test.csv" ]; then
  echo "usage: $0 DATA_FOLDER WORKSPACE, where DATA_FOLDER holds train.csv and test.csv" >&2
  exit 1
fi
mkdir "$2"
cp -R "$(dirname "$0")/manifests" "$2/"
ln -s "$(cd "$1" && pwd)" "$2/data"
printf '/data\n/dist/\n' >"$2/.gitignore"
soupctl -C "$2" keygen
