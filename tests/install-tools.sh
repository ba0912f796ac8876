#!/bin/sh
# Fetches what the tests need into the project's folder, where that can be done without root.
# Tests whose program is missing are skipped, except in CI.
PATH=$PWD/.venv/bin:$PATH:/usr/sbin

# On Debian and Ubuntu these two run from their unpacked packages.
for program in prometheus nginx; do
    if ! command -v $program >/dev/null && command -v apt-get >/dev/null; then
        mkdir -p .venv/unpacked
        (cd .venv/unpacked && apt-get download -qq $program && dpkg -x ./"$program"_*.deb . && rm ./*.deb) &&
            ln -sf "$PWD"/.venv/unpacked/usr/*bin/* .venv/bin/
    fi
done

schema=tests/deploy/grafana_schema
if command -v npm >/dev/null && [ ! -d $schema/node_modules ]; then
    npm ci --prefix $schema --silent --ignore-scripts --no-audit --no-fund
fi

missing=
for pair in redis-server chromium mosquitto prometheus nginx curl openssl npm ip:iproute2; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
    echo "Some tests will be skipped. To run them, install:$missing"
    echo "  Debian, as root: apt-get install$missing"
    echo "  macOS: brew install redis mosquitto prometheus nginx node"
fi
