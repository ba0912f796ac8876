"""Answers a round of questions, with one model call for each method that is asked for."""

import math
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from models.timing_advance import paper, units
from models.timing_advance import queries as q
from models.timing_advance.predictor import NEEDED_HISTORY, Predictor
from models.timing_advance.queries import ANYWHERE_M, HISTORY, NO_AGE, Queries
from service.errors import ApiError
from service.state import clock
from service.timing_advance.memory import Recalled
from service.timing_advance.schemas import Question
from service.timing_advance.stored import CLOCK_SLACK_S

Answer = dict[str, Any]

_STEP_M = {scs_khz: units.step_m(scs_khz) for scs_khz in units.SPACINGS_KHZ}
_ROW = struct.Struct(f"={q.RELATION.start}f{4 * (q.PAST.start - q.RELATION.start)}s{3 * HISTORY}f")
_ZEROS = [0.0] * (3 * HISTORY)


def _prepare(question: Question, known: Recalled, now_s: float) -> tuple[bytes, Answer]:
    """The question's row, and the parts of its answer that need no model."""
    cell, samples = known
    past: list[float] = []
    if samples:
        if question.time is not None:
            now_s = question.time
        latest_s = now_s if question.time is not None else now_s + CLOCK_SLACK_S
        samples = samples[: bisect_right(samples, (latest_s, math.inf))][-HISTORY:]
    scs_khz = question.scs_khz or (samples[-1].scs_khz if samples else cell.scs_khz if cell else 15)
    step_m, held_ta_index = _STEP_M[scs_khz], None
    if question.history:
        held_ta_index = question.history[-1]["ta_index"]
        for each in question.history[: -HISTORY - 1 : -1]:
            age_s = NO_AGE if (given_s := each.get("age_s")) is None else given_s
            past += (each["ta_index"] + 0.5) * step_m, each["rsrp_dbm"], age_s
    elif samples and question.history is None:
        for time_s, ta_index, own_khz, rsrp_dbm in reversed(samples):
            past += (ta_index + 0.5) * _STEP_M[own_khz], rsrp_dbm, max(now_s - time_s, 0)
        held_ta_index = min(int(past[0] / step_m), units.MAX_TA_INDEX)

    count = len(past) // 3
    used = _history_used(question, count)
    if question.validator == "legacy" and question.timer_s and past[2] == NO_AGE:
        raise ApiError(
            "invalid_value", "timer_s needs the held TA's age; add age_s to the last of history"
        )
    speed = question.max_speed_mps
    row = _ROW.pack(
        question.rsrp_dbm,
        step_m,
        question.cell_radius_m or 0,
        question.path_loss_exponent or 0,
        count,
        question.tolerance_cp * units.CP_STEPS,
        ANYWHERE_M if speed is None or not count else q.travel_m(speed, past[2]),
        cell.learned if cell else b"",
        *past,
        *_ZEROS[len(past) :],
    )
    return row, {
        "ta_index": 0,
        "distance_m": 0,
        "confidence": None,
        "held_ta_index": held_ta_index,
        "held_ta_valid": False,
        "held_ta_valid_probability": None,
        "valid_threshold": None,
        "scs_khz": scs_khz,
        "history_used": used,
        "cell_observations": cell.count if cell else 0,
        "predictor": question.predictor,
        "validator": question.validator,
    }


def _history_used(question: Question, count: int) -> int:
    used = 0
    for field, method in (("predictor", question.predictor), ("validator", question.validator)):
        needed = NEEDED_HISTORY.get(method, 0)
        if count < needed:
            raise ApiError(
                "invalid_value",
                f"history: {field} {method} needs {needed} past TA{'s' * (needed > 1)} and has "
                f"{count}; send more, or use auto",
            )
        used = max(used, needed or count)
    return used


def answer(
    predictor: Predictor, questions: Sequence[Question], known: Sequence[Recalled | ApiError]
) -> list[Answer | ApiError]:
    results: list[Answer | ApiError] = []
    rows: list[bytes] = []
    asked: list[tuple[Question, Answer]] = []
    by_method: defaultdict[str, list[int]] = defaultdict(list)
    now_s = clock.now()
    for question, recalled in zip(questions, known, strict=True):
        try:
            if isinstance(recalled, ApiError):
                raise recalled
            row, body = _prepare(question, recalled, now_s)
        except ApiError as error:
            results.append(error)
            continue
        for method in {question.predictor, question.validator}:
            by_method[method].append(len(rows))
        rows.append(row)
        asked.append((question, body))
        results.append(body)

    for name, positions in by_method.items():
        packed = b"".join([rows[i] for i in positions])
        queries = Queries(np.frombuffer(packed, np.float32).reshape(len(positions), -1))
        fill = _fill_auto if name == "auto" else _fill_paper
        fill(predictor, name, queries, [asked[i] for i in positions])
    for _, body in asked:
        body["distance_m"] = round((body["ta_index"] + 0.5) * _STEP_M[body["scs_khz"]])
        body["model"] = predictor.fingerprint
    return results


def _fill_auto(
    predictor: Predictor, method: str, queries: Queries, asked: list[tuple[Question, Answer]]
) -> None:
    columns = [column.tolist() for column in predictor.auto(queries)]
    for (question, body), ta_index, confidence, held, threshold in zip(
        asked, *columns, strict=True
    ):
        if question.predictor == method:
            body["ta_index"], body["confidence"] = ta_index, round(confidence * 1e4) / 1e4
        if question.validator == method and body["held_ta_index"] is not None:
            own = question.valid_threshold
            # Compared as shown, so that a caller who compares the two numbers agrees.
            body["held_ta_valid_probability"] = held = round(held * 1e6) / 1e6
            body["valid_threshold"] = threshold = (
                round(threshold * 1e6) / 1e6 if own is None else own
            )
            body["held_ta_valid"] = held >= threshold


def _fill_paper(
    predictor: Predictor, method: str, queries: Queries, asked: list[tuple[Question, Answer]]
) -> None:
    if method == asked[0][0].predictor:
        field, values = "ta_index", predictor.predict(method, queries).tolist()
    else:
        thresholds_db, timers_s = np.array([_legacy_settings(each) for each, _ in asked]).T
        field, values = (
            "held_ta_valid",
            predictor.validate(method, queries, thresholds_db, timers_s).tolist(),
        )
    for (_, body), value in zip(asked, values, strict=True):
        body[field] = value


def _legacy_settings(question: Question) -> tuple[float, float]:
    """With neither configured the standard passes every TA, which is no safe default."""
    threshold_db = question.rsrp_threshold_db
    if threshold_db is None:
        threshold_db = math.inf if question.timer_s else paper.LEGACY_THRESHOLD_DB
    return threshold_db, question.timer_s or math.inf
