#!/bin/sh
# The image's entrypoint: it becomes its arguments, or a shell if there are none.
set -eu

# Frameworks keep caches in HOME, which an arbitrary user or a read-only root cannot write.
if [ ! -w "${HOME:-}" ] && home=$(mktemp -d 2>/dev/null); then
    export HOME="$home"
fi

if [ $# -eq 0 ]; then
    set -- "$(command -v bash || echo sh)"
fi
case $1 in
-*) set -- tritonserver "$@" ;;
esac
exec "$@"
