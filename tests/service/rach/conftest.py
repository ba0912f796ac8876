from copy import deepcopy

import pytest

from models.folders.folder import ModelFolder
from models.rach.predictor import Predictor
from service.rach import intake
from service.rach.kind import CellKind
from service.settings import Settings


class OneCell:
    """A cell's record and its events, with no server, no store and no clock but `now`."""

    def __init__(self, kind, record=None):
        self.kind, self.record, self.events, self.now = kind, record, [], 1000.0

    def post(self, body):
        _, updates, errors = intake.from_rows([deepcopy(body)], ["a"])
        assert not errors
        return self._keep(self.kind.apply([self.record], updates, self.now))

    def wake(self):
        return self._keep(self.kind.wake([self.record], self.now))

    def _keep(self, applied):
        [self.record] = applied.states
        self.events += [event for _, event in applied.events]
        return applied

    def data_of(self, kind):
        return [event.data for event in self.events if event.type == kind]


@pytest.fixture(scope="session")
def kind():
    return CellKind(Predictor(ModelFolder.find("rach")), Settings())


@pytest.fixture
def new_cell(kind):
    return lambda record=None: OneCell(kind, record)
