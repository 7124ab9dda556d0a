#!/bin/sh
# Usage: install-wheel.sh EXTRAS. Installs /wheel/*.whl while the image is built.
set -eu
extras=$1
set -- /wheel/thalassa_server-*.whl
if [ $# -ne 1 ] || [ ! -f "$1" ]; then
    echo "expected one wheel, but found: $*; run: make clean dist" >&2
    exit 1
fi
pip install --no-cache-dir "$1[$extras]"
# So that whoever runs the container can `pip install` what a model imports, as in Triton's image.
for folder in /opt/thalassa/bin /opt/thalassa/share /opt/thalassa/lib/python3*/site-packages; do
    chmod g+w "$folder"
done
