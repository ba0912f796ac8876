"""Replaces a folder's files all together, or not at all."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

_NEW, _OLD = ".slotcast-new", ".slotcast-old"


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Build the folder anew beside itself, keeping its other files, and then swap the two."""
    folder = folder.resolve()
    new, old = folder.with_name(folder.name + _NEW), folder.with_name(folder.name + _OLD)
    _finish_swap(folder, old)
    shutil.rmtree(new, ignore_errors=True)
    try:
        if folder.exists():
            shutil.copytree(
                folder, new, symlinks=True, ignore=lambda at, _: files if at == str(folder) else ()
            )
        new.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        _finish_swap(folder, old)


def _finish_swap(folder: Path, old: Path) -> None:
    if old.exists() and not folder.exists():
        old.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def folders_in(parent: Path) -> list[Path]:
    """Its folders. For one whose save was killed part of the way, that is the one from before."""

    def counts(folder: Path) -> bool:
        if folder.suffix == _OLD:
            return not folder.with_suffix("").exists()
        return folder.suffix != _NEW

    return sorted(filter(counts, parent.glob("*/")))
