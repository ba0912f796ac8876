"""How fast history is imported, and uplinks are taken from MQTT, on small and large inputs.

    python -m benchmarks.devices_intake [--uplinks 100000]

CPU time is the command's and the service's together, which a busy machine changes little.
"""

import json
import resource
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import psutil

from benchmarks.devices_cost import uplink
from harness.mosquitto import Mosquitto
from harness.processes import Service, slotcast, wait_until
from loadgen.devices import bodies
from models.reports.results import ResultTable
from slotcast.tables import show

MQTT_UPLINKS = 5000


def cpu_s(service: Service) -> float:
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        commands.ru_utime
        + commands.ru_stime
        + sum(psutil.Process(service.process.pid).cpu_times()[:2])
    )


def fleet(uplinks: int, each: int) -> list:
    return [uplink(device, frame) for frame in range(each) for device in range(uplinks // each)]


def write(path: Path, heard: list) -> None:
    if path.suffix == ".csv":
        rows = [bodies.plain(*each) for each in heard]
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    else:
        lines = [json.dumps(getattr(bodies, path.stem)(*each)) for each in heard]
    path.write_text("\n".join(lines))


def imports(folder: Path, uplinks: int) -> ResultTable:
    rows = []
    for name, count, each in (
        ("chirpstack.jsonl", 100, 10),
        ("chirpstack.jsonl", uplinks, 1000),
        ("tts.jsonl", uplinks, 20),
        ("table.csv", uplinks, 100),
    ):
        write(folder / name, fleet(count, each))
        with Service() as service:
            began_s, before_s = time.perf_counter(), cpu_s(service)
            slotcast("devices", "import", folder / name, "--url", service.url).check_returncode()
            wall_s, used_s = time.perf_counter() - began_s, cpu_s(service) - before_s
        rows.append(
            {
                "file": name,
                "uplinks": count,
                "devices": count // each,
                "wall_s": wall_s,
                "cpu_s": used_s,
                "uplinks_a_cpu_second": count / used_s,
            }
        )
    return ResultTable("import", "slotcast devices import, with its start", rows)


def taken(service: Service) -> float:
    return service.metric("slotcast_devices_events_total", source="mqtt")


def over_mqtt(folder: Path) -> ResultTable:
    rows = []
    with Mosquitto(folder) as broker:
        for qos in (0, 1):
            with Service(**broker.settings) as service:
                wait_until(lambda: service.metric("slotcast_mqtt_connected"))
                heard = fleet(MQTT_UPLINKS, 10)
                topic = "application/1/device/1/event/up"
                messages = [(topic, json.dumps(bodies.chirpstack(*each))) for each in heard]
                before_s = cpu_s(service)
                broker.publish(messages, qos)
                wait_until(lambda: time.sleep(0.5) or taken(service) == MQTT_UPLINKS, 120)
                rows.append(
                    {"qos": qos, "uplink_us": (cpu_s(service) - before_s) / len(heard) * 1e6}
                )
    return ResultTable("mqtt", "The service's CPU time for an uplink from MQTT, over TLS", rows)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--uplinks", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder:
        show([imports(Path(folder), parser.parse_args().uplinks), over_mqtt(Path(folder))])


if __name__ == "__main__":
    main()
