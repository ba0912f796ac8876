import tracemalloc

import pytest
from pydantic import TypeAdapter

from harness.cells import update
from models.folders.folder import ModelFolder
from models.rach.predictor import Predictor
from service.rach.schemas import Update
from service.rach.subject import Cells
from service.rach.updates import to_report
from service.settings import Settings


@pytest.mark.parametrize("form", ["json", "numbers", "packed"])
def test_one_answer_does_not_keep_its_whole_round_in_memory(form):
    """A bulk request with many updates of one cell holds an answer from each of many rounds."""
    cells = Cells(Predictor(ModelFolder.find("rach")), Settings())
    reports = [to_report(TypeAdapter(Update).validate_python(update(0, 100)), form)] * 200

    def first_answer():
        return next(cells.apply([None] * 200, reports)[1])

    first_answer()
    tracemalloc.start()
    kept = [first_answer() for _ in range(10)]
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes / len(kept) < 20_000
