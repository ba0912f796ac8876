#!/bin/sh
# Gets the programs that the tests run against, where that needs no password.
# Tests whose program is missing are skipped, except in CI.
PATH=$PWD/.venv/bin:$PATH:/usr/sbin
missing=
for program in redis-server chromium curl openssl prometheus nginx; do
    command -v $program >/dev/null || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo="sudo -n"
if ! { command -v apt-get >/dev/null && $sudo true 2>/dev/null; }; then
    echo "Some tests will be skipped. To run them, install:$missing"
    echo "  Debian: sudo apt-get install$missing"
    echo "  macOS: brew install redis prometheus nginx"
    exit 0
fi

echo "Getting for the tests:$missing"
$sudo apt-get update -qq
for program in $missing; do
    case $program in
    prometheus | nginx)
        # Only unpacked: installing these would start them on public ports.
        mkdir -p .venv/unpacked
        (cd .venv/unpacked && apt-get download -qq $program && dpkg -x ./"$program"_*.deb . && rm ./*.deb)
        ln -sf "$PWD"/.venv/unpacked/usr/*bin/* .venv/bin/
        ;;
    *) $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $program >/dev/null ;;
    esac
done
exit 0
