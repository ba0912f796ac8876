"""Commands run in a network namespace of their own, whose counters show any attempt to leave.

Run as a script, this file is what happens inside the namespace.
"""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import Service, clean_environment, slotcast
from harness.subjects import use_every_subject

COMMANDS = (
    "rach backtest --cells 1 --slots 6800",
    "repetition train --blocks 200",
    "load --cells 1 --seconds 0.5 --url {url}",
)


def failed_attempts():
    """Packets with no route, and those that nothing on loopback took, as a DNS query would be."""
    rows = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    pairs = zip(rows[::2], rows[1::2], strict=True)
    counts = {h[0] + name: value for h, v in pairs for name, value in zip(h, v, strict=True)}
    failed = sum(
        int(counts[name]) for name in ("Ip:OutNoRoutes", "Udp:NoPorts", "Tcp:AttemptFails")
    )
    if (ipv6 := Path("/proc/net/snmp6")).exists():
        counts = dict(line.split() for line in ipv6.read_text().splitlines())
        failed += int(counts["Ip6OutNoRoutes"]) + int(counts["Udp6NoPorts"])
    return failed


def inside_the_namespace(ip):
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    with Service() as replica:
        use_every_subject(replica, 0)
        for command in COMMANDS:
            result = slotcast(*command.format(url=replica.url).split())
            assert result.returncode == 0, result.stderr
            assert failed_attempts() == 0, command
    with socket.socket() as unheard, socket.socket() as probe:  # shows that the counters count
        unheard.bind(("127.0.0.1", 0))
        probe.connect_ex(unheard.getsockname())
    assert failed_attempts() == 1


def test_no_command_connects_anywhere_unasked_or_writes_under_home(need, tmp_path):
    unshare = [need("unshare"), "--user", "--map-root-user", "--net"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user make a network namespace")
    (home := tmp_path / "home").mkdir()
    env = clean_environment(HOME=str(home), PYTHONPATH=str(Path(__file__).parents[2]))
    # Importing `models` set the telemetry switch here; each command must set it for itself.
    env = {name: value for name, value in env.items() if not name.startswith(("ORT_", "XDG_"))}
    command = [*unshare, sys.executable, __file__, need("ip")]
    result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert list(home.iterdir()) == []


if __name__ == "__main__":
    inside_the_namespace(sys.argv[1])
