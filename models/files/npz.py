"""Opens a user's npz file."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError


def read_arrays(path: Path, required: Iterable[str] = ()) -> dict[str, NDArray[Any]]:
    """All its arrays, by name. Nothing is unpickled."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (zipfile.BadZipFile, zlib.error, ValueError) as error:
        raise InputError(f"{path} is not an npz file of numbers: {error}") from None
    for name in required:
        if name not in arrays:
            raise InputError(
                f"{path} has no array named {name}; it has {', '.join(arrays) or 'none'}"
            )
    return arrays
