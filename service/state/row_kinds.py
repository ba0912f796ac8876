"""Runs the kinds that still answer row by row."""

# mypy: ignore-errors
from service.errors import ApiError, store_away
from service.state.engine import Engine
from service.state.kind import Applied, Kind


class RowKind(Kind):
    def __init__(self, rows):
        self.rows = rows
        self.name, self.format_version, self.expiry_s = (
            rows.name,
            rows.format_version,
            rows.expiry_s,
        )

    def decode(self, payload, format_version):
        return self.rows.decode(payload, format_version)

    def apply(self, states, requests, now):
        states, answers = self.rows.apply(states, requests)
        return Applied(states, list(answers))


class RowEngine(Engine):
    async def run(self, keys, requests):
        costs = list(map(self._kind.rows.cost, requests))
        done = await self.update(list(keys), list(requests), costs)
        answers = [done.errors.get(row, answer) for row, answer in enumerate(done.answers)]
        return list(zip(answers, done.durable, strict=True))

    async def run_one(self, key, request):
        [(answer, durable)] = await self.run([key], [request])
        if isinstance(answer, ApiError):
            raise store_away("looking it up") if answer.status == 404 and not durable else answer
        return answer, durable

    async def page(self, after, limit):
        keys, states, cursor = await super().page(after, limit)
        return list(zip(keys, states, strict=True)), cursor

    async def written_here(self):
        async for keys, states in super().written_here():
            yield dict(zip(keys, states, strict=True))
