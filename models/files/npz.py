"""Opens a user's npz file."""

import math
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.files.compressed import MEGABYTE, check_expansion


def read_arrays(path: Path, required: Iterable[str] = ()) -> dict[str, NDArray[Any]]:
    """All its arrays, by name. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            expanded_bytes = sum(_bytes_in_use(archive, name) for name in members)
            check_expansion(path, path.stat().st_size, expanded_bytes, 256 * MEGABYTE)
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in members
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} is not an npz file of numbers: {error}") from None
    for name in required:
        if name not in arrays:
            raise InputError(
                f"{path} has no array named {name}; it has {', '.join(arrays) or 'none'}"
            )
    return arrays


def _bytes_in_use(archive: zipfile.ZipFile, name: str) -> int:
    """By the array's header alone. Even a small number is worked on as a float64."""
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return abs(math.prod(shape)) * max(dtype.itemsize, 8)
