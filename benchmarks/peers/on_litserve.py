"""The model behind LitServe, with batching on."""

import sys

import litserve
import orjson
from fastapi import Response

from benchmarks.peers.model import BareModel


class Api(litserve.LitAPI):
    def setup(self, device):
        self.model = BareModel()

    def batch(self, inputs):
        return inputs

    def predict(self, updates):
        return self.model(updates)

    def unbatch(self, output):
        return output

    def encode_response(self, answer):
        return Response(
            orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json"
        )


if __name__ == "__main__":
    api = Api(max_batch_size=32, batch_timeout=0.002)
    server = litserve.LitServer(api, accelerator="cpu", fast_queue=True)
    server.run(
        host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", generate_client_file=False
    )
