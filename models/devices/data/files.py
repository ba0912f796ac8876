"""A fleet's log from whatever its owner has: tables, network servers' messages, or folders."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from models.devices.data.log import Log, LogBuilder
from models.devices.data.message_files import MessageReader, holds_json
from models.errors import InputError, option
from models.progress import track

logger = logging.getLogger(__name__)

_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx"}


def _files_in(folder: Path) -> Iterator[Path]:
    """Tables, by their names, and JSON under any name."""
    others = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts):
            if _TABLES.intersection(map(str.lower, path.suffixes[-2:])) or holds_json(path):
                yield path
            else:
                others.append(path)
    if others:
        logger.info(
            "Skipped %d files that are no table or JSON (first %s).", len(others), others[0]
        )


def read_log(
    *paths: Path, mapping: Mapping[str, str] | None = None, timezone: str | None = None
) -> Log:
    """`mapping` and `timezone` are for tables. What was left out, and why, is logged."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    builder = LogBuilder()
    messages, tables = MessageReader(builder), 0
    for file in track(files, "reading files"):
        if holds_json(file):
            messages.read(file)
        else:
            from models.devices.data import uplink_tables  # polars is slow to import

            uplink_tables.read_into(builder, file, mapping or {}, timezone)
            tables += 1
    log = builder.build()
    if not log.device_ids:
        why = f": {messages.summary()}" if messages.messages else ""
        where = ", ".join(map(str, paths))
        raise InputError(f"found no uplink with a device and a time in {where}{why}")
    if not tables and (mapping or timezone):
        unused = option("column" if mapping else "timezone")
        raise InputError(f"{unused} describes a table, and these files are JSON; leave it out")
    if messages.messages:
        logger.info("%s", messages.summary())
    return log
