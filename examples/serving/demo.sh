#!/usr/bin/env bash
# demo.sh FOLDER: the quickstart, served by llama.cpp. It needs llama-server and curl.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
url=http://127.0.0.1:8931

run() { printf '\n$ %s\n' "$*"; "$@"; }

ask() {
  local system="Route the ticket. Answer with one word, which is billing, shipping, account or bug."
  printf '\n%s -> ' "$1"
  curl --silent --fail --noproxy '*' "$url/v1/chat/completions" --data '{"model": "router", "temperature": 0,
    "messages": [{"role": "system", "content": "'"$system"'"}, {"role": "user", "content": "'"$1"'"}]}' |
    grep -o '"content":"[^"]*"'
}

run soupctl init "$1"
cd "$1"
sed -i.bak 's/^  version: 1.0.0$/&\n  format: gguf/' manifests/*.yaml && rm manifests/*.bak
cp "$here/serving.yaml" manifests/

mkdir served && touch served/presets.ini
llama-server --models-preset served/presets.ini --models-max 0 --port "${url##*:}" --ctx-size 2048 \
  --offline >llama-server.log 2>&1 &
trap 'kill $!' EXIT

run soupctl apply --auto-approve
ask "The courier left my box in the rain."
ask "I was billed twice this month."
run soupctl drift
