"""The options that every subject's `slotcast load` has."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from slotcast.options import Json, Seed, about, between, shared

if TYPE_CHECKING:
    from loadgen.run import Workload


@shared
@dataclass(frozen=True)
class LoadOptions:
    url: Annotated[str, about("Of the service.", metavar="URL")] = "http://127.0.0.1:8000"
    seconds: Annotated[float, between(0.1, text="To run.")] = 10
    speed: Annotated[float, between(0.01, text="Times real time.")] = 1
    connections: Annotated[int, between(1, 256, "To the service.")] = 8
    seed: Seed = 0
    json: Json = False

    def drive(self, workload: Workload) -> int:
        """Run it and report. The exit status is 1 if any operation failed."""
        from loadgen.client import Target
        from loadgen.run import run
        from slotcast.tables import show

        target = Target(self.url, os.environ.get("SLOTCAST_API_KEY"), self.connections)
        tables, errors = run(target, workload)
        show(tables, self.json)
        return 1 if errors else 0
