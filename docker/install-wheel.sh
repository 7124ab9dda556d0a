#!/bin/sh
# Usage: install-wheel.sh EXTRAS. Installs /wheel/*.whl while the image is built.
set -eu
extras=$1
set -- /wheel/thalassa_server-*.whl
if [ $# -ne 1 ] || [ ! -f "$1" ]; then
    echo "expected one wheel, but found: $*; run: make clean dist" >&2
    exit 1
fi
# Group 0 may write, so that `pip install` works later for what a model imports.
umask 002
pip install --no-cache-dir "$1[$extras]"
