from harness.cells import update
from models.folders.folder import ModelFolder
from models.rach.predictor import Predictor
from service.rach.kind import CellKind
from service.rach.record import HEAD, RecordFormat, pack
from service.settings import Settings


def test_other_weights_keep_a_cells_bursts_and_leave_its_memory_until_they_update_it(
    kind, new_cell
):
    cell = new_cell()
    before = cell.post(update(0, 54_000)).answers
    paper = CellKind(Predictor(ModelFolder.find("rach", shipped="paper")), Settings())
    cell.kind, cell.now = paper, cell.now + 60
    assert cell.wake().marks == ["silent"]
    back = kind.read([cell.record], 0)
    assert back.status == ["ready"]
    assert back.forecast.counts(200).tolist() == before.forecast.counts(200).tolist()

    after = cell.post(update(54_000, 54_100)).answers
    assert after.status == ["warming"]
    assert after.recurring["period_s"] == before.recurring["period_s"] > 0


def test_a_memory_of_another_size_is_not_read_even_under_the_same_fingerprint():
    cells, _ = RecordFormat("rach-0", 3).unpack([None])
    cells["memory"], cells["tracking"]["seen_slots"] = 1, 500
    [stored] = pack(cells, [b"timetable"])
    assert len(stored) == HEAD.itemsize + 12 + 9
    cells, timetables = RecordFormat("rach-0", 4).unpack([stored])
    assert (cells["memory"].tolist(), timetables) == ([[0] * 4], [b"timetable"])
    assert cells["tracking"]["seen_slots"] == 0
