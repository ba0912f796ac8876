"""The model behind mosec: single updates with batching on, bulk bodies, and columns."""

import mosec
import orjson
import ormsgpack

from benchmarks.peers.model import BareModel


class Single(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = BareModel()

    def deserialize(self, data):
        return orjson.loads(data)

    def serialize(self, data):
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, updates):
        return self.model(updates)


class Bulk(Single):
    def forward(self, body):
        return {"results": self.model(body["updates"])}


class Packed(Bulk):
    def deserialize(self, data):
        return ormsgpack.unpackb(data)

    def serialize(self, data):
        for answer in data["results"]:
            answer["forecast"] = {name: row.tobytes() for name, row in answer["forecast"].items()}
        return ormsgpack.packb(data)


class Columns(Packed):
    def forward(self, body):
        return self.model.columns(body)

    def serialize(self, data):
        return ormsgpack.packb(data)


if __name__ == "__main__":
    server = mosec.Server()  # it reads --address and --port itself
    server.append_worker(Single, max_batch_size=64, max_wait_time=1, route="/predict")
    server.append_worker(Bulk, route="/bulk")
    server.append_worker(Packed, route="/packed")
    server.append_worker(Columns, route="/columns")
    server.run()
