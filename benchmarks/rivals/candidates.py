"""The settings that `tune` tries for each rival. `fit` uses the first of each."""

from benchmarks.rivals.base import Rival
from benchmarks.rivals.boosting import Boosting
from benchmarks.rivals.neural import Neural

_NHITS = {
    "model": "NHITS",
    "input_size": 32,
    "mlp_units": 3 * [[128, 128]],
    "pooling_mode": "AvgPool1d",
    "windows_batch_size": 512,
    "learning_rate": 2e-3,
}
# With an input as long as the horizon or longer, this LSTM forecasts the near steps from states
# that have not yet read the newest ones. A shorter input avoids that, and lags restore the history.
_LSTM = {
    "model": "LSTM",
    "input_size": 15,
    "lags": (15, 30, 45),
    "encoder_hidden_size": 32,
    "decoder_hidden_size": 64,
    "windows_batch_size": 256,
    "learning_rate": 1e-2,
}
_BOOSTING = {"learning_rate": 0.05, "num_leaves": 31, "min_data_in_leaf": 100}

CANDIDATES: dict[str, tuple[type[Rival], dict, list[dict]]] = {
    "nhits": (
        Neural,
        _NHITS,
        [
            {},
            {"input_size": 64},
            {"input_size": 128},
            {"input_size": 64, "learning_rate": 6e-3},
            {
                "input_size": 64,
                "mlp_units": 3 * [[512, 512]],
                "pooling_mode": "MaxPool1d",
                "learning_rate": 1e-3,
            },
        ],
    ),
    "lstm": (
        Neural,
        _LSTM,
        [
            {},
            {"encoder_hidden_size": 64},
            {"learning_rate": 2.5e-2},
            {"lags": (15,)},
            {"input_size": 64, "lags": ()},
        ],
    ),
    "boosting": (
        Boosting,
        _BOOSTING,
        [
            {"feature_fraction": 0.4, "min_data_in_leaf": 20},
            {},
            {"learning_rate": 0.1},
            {"num_leaves": 127},
            {"num_leaves": 15, "learning_rate": 0.1},
        ],
    ),
}
