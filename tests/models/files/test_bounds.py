import gzip
import tracemalloc
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from models.errors import InputError
from models.files import formats
from models.files.npz import read_arrays
from models.files.tables import Column, read_table

COLUMNS = [Column("time", "time"), Column("cell", "text"), Column("occupied", "number")]


@pytest.mark.parametrize("filler", [b"0", b"1709632800," + b"a" * 1000 + b",1\n"])
def test_a_gzip_that_expands_hugely_is_refused(tmp_path, filler):
    member = gzip.compress(filler * (10_000_000 // len(filler)))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"time,cell,occupied\n") + member * 1000)
    with pytest.raises(InputError, match="expands to over 200 times"):
        read_table(tmp_path / "a.csv.gz", COLUMNS)


def test_an_npz_is_judged_by_its_headers_before_any_array_is_made(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("a.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (1000, 100_000)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="expands to over"):
        read_arrays(tmp_path / "a.npz")
    np.savez_compressed(tmp_path / "idle.npz", occupied=np.zeros((100, 86_400), np.uint8))
    assert read_arrays(tmp_path / "idle.npz")["occupied"].shape == (100, 86_400)


def test_a_workbook_with_one_far_cell_or_much_filler_is_refused(tmp_path):
    for name, far in (("far.xlsx", 1_000_000), ("full.xlsx", 1)):
        with xlsxwriter.Workbook(tmp_path / name) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["time", "cell", "occupied"])
            sheet.write(far, 50, 1)
    with zipfile.ZipFile(tmp_path / "full.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", b" " * 40_000_000)
    for name in ("far.xlsx", "full.xlsx"):
        with pytest.raises(InputError, match="expands to over"):
            read_table(tmp_path / name, COLUMNS)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ROWS", 2)
    frame = pl.DataFrame({"time": [1709632800] * 3, "cell": "a", "occupied": 1})
    frame.write_csv(tmp_path / "a.csv")
    frame.write_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        with pytest.raises(InputError, match="has over 2 rows"):
            read_table(tmp_path / name, COLUMNS)


def test_a_row_costs_a_few_numbers_however_long_its_text(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_BLOCK_VALUES", 16_000)
    rows = "".join(f"2024-03-05T10:00:00Z,cell-with-a-long-name-{n},7\n" for n in range(100))
    (tmp_path / "a.csv").write_text("time,cell,occupied\n" + rows * 400)
    tracemalloc.start()
    table = read_table(tmp_path / "a.csv", COLUMNS)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 70 * len(table)
