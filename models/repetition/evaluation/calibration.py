"""The BLER of selections that only just meet their target, which are the likeliest to miss it.

Few simulated channels lie there by chance, and their failures are rare. So each channel is moved
to that level, and its BLER is averaged over the report's shared error rather than drawn.
"""

from dataclasses import replace

import numpy as np

from models.repetition.evaluation.backtest import Grant
from models.repetition.link import emtc_code
from models.repetition.predictor import Predictor
from models.repetition.simulation.scenarios import SCENARIOS, Scenario
from models.repetition.simulation.simulator import simulate
from models.reports.results import ResultTable

TARGETS = (0.1, 0.01, 0.001)
_JUST_UNDER = 0.9
_DEVIATIONS = np.linspace(-4.8, 2, 18)  # a channel better than that does not fail
_WEIGHTS = np.exp(-(_DEVIATIONS**2) / 2) * np.diff(_DEVIATIONS)[0] / np.sqrt(2 * np.pi)


def share_of_target(
    predictor: Predictor, method: str, scenario: Scenario, grant: Grant, count: int, seed: int
) -> float:
    """The BLER over the target, where 0.9 of it is expected. Each channel has its own count."""
    rng, error_db = np.random.default_rng(seed), grant.report_error_db or 0
    channels = simulate(scenario, count, 0, rng)
    sizes, counts = np.full(count, grant.tbs_bits), rng.choice(grant.repetitions, (count, 1))
    shift_db = -np.median(channels.reported_db, axis=1, keepdims=True)
    for step_db in 30 / 2 ** np.arange(12):
        bler = predictor.expected_bler(
            method, channels.reported_db + shift_db, sizes, counts, error_db
        )
        shift_db += np.where(bler > _JUST_UNDER * grant.target_bler, step_db, -step_db)
    code = emtc_code(sizes, counts, scenario.subcarriers)
    true = [code.bler(channels.sinr_db + shift_db + error_db * each) for each in _DEVIATIONS]
    met = bler <= grant.target_bler
    return (
        float(np.average(np.tensordot(_WEIGHTS, true, 1)[met]) / grant.target_bler)
        if met.any()
        else np.nan
    )


def just_under_targets(predictor: Predictor, grant: Grant, count: int, seed: int) -> ResultTable:
    rows = [
        {"scenario": name}
        | {
            f"at_{target}": share_of_target(
                predictor, "auto", scenario, replace(grant, target_bler=target), count, seed
            )
            for target in TARGETS
        }
        for name, scenario in SCENARIOS.items()
    ]
    title = f"BLER as a share of the target, where auto expects {_JUST_UNDER} of it"
    return ResultTable("just_under_target", title, rows)
