"""Every route and command, timed on a small input and on one ten times the size.

python -m benchmarks.sizes [routes|commands] [--only TEXT]
"""

from argparse import ArgumentParser

from benchmarks.sizes import commands, routes
from slotcast.tables import show

PARTS = {"routes": routes.tables, "commands": commands.tables}

parser = ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("part", nargs="?", choices=PARTS)
parser.add_argument("--only", default="", help="run the cases whose name holds this text")
options = parser.parse_args()
for part in [options.part] if options.part else PARTS:
    show(PARTS[part](options.only))
