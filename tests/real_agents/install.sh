#!/bin/sh
# install.sh DIRECTORY: put the pinned agent CLIs, and a Node that can run them, in DIRECTORY/bin.
set -eu
mkdir -p "$1/bin"
cache=$(cd "$1" && pwd)

if node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 1000 + +b < 22019)' 2> /dev/null; then
    node=$(command -v node)
elif command -v micromamba > /dev/null; then
    micromamba create --yes --quiet --prefix "$cache/node" --override-channels --channel conda-forge 'nodejs=22'
    node=$cache/node/bin/node
else
    echo "error: pi needs Node 22.19 or later" >&2
    echo "hint: install it, or install micromamba and this script will fetch it" >&2
    exit 1
fi
ln -sf "$node" "$cache/bin/node"

PATH=$(dirname "$node"):$PATH
npm install --prefix "$cache" --no-audit --no-fund --loglevel error \
    @earendil-works/pi-coding-agent@1.11.0 @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
# Puts the native binary in place. A recent npm does not run install scripts unasked.
node "$cache/node_modules/@anthropic-ai/claude-code/install.cjs"
for agent in pi claude codex; do
    ln -sf "$cache/node_modules/.bin/$agent" "$cache/bin/$agent"
done
