"""The model behind a plain FastAPI handler with pydantic models, and an empty route."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.peers.model import BareModel

app, model = FastAPI(), BareModel()


class Update(BaseModel):
    cell_id: str
    start_slot: int
    preambles: int
    succeeded: list[int]
    collided: list[int]


class Answer(BaseModel):
    cell_id: str
    next_slot: int
    forecast: dict[str, list[float]]
    congestion: dict[str, bool | float]


@app.post("/empty")
async def empty() -> None:
    pass


@app.post("/predict")
async def predict(update: Update) -> Answer:
    [answer] = model([vars(update)])
    forecast = {name: v.astype(float).round(3).tolist() for name, v in answer["forecast"].items()}
    return Answer(**answer | {"forecast": forecast})


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
