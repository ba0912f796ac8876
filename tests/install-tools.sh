#!/bin/sh
# Installs the programs that the tests run against, where that needs no password.
# Tests whose program is missing are skipped, except in CI.
PATH=$PATH:/usr/sbin
missing=
for pair in redis-server:redis-server prometheus:prometheus nginx:nginx-light chromium:chromium \
    openssl:openssl; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo="sudo -n"
if command -v apt-get >/dev/null && $sudo true 2>/dev/null; then
    echo "Installing for the tests:$missing"
    $sudo apt-get update -qq
    for package in $missing; do
        # Runlevel 1 keeps Debian from starting each server on a public port.
        $sudo env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
            apt-get install -qq -y --no-install-recommends "$package" >/dev/null
    done
    exit 0
fi
echo "Some tests will be skipped. To run them, install:$missing"
echo "  Debian, Ubuntu: sudo apt-get install$missing"
echo "  macOS: brew install redis prometheus nginx chromium"
