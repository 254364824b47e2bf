"""Every metric, by name."""

import re
from collections.abc import Callable
from copy import copy

from blendr.errors import InputError, format_suggestion
from blendr.metrics.absolute import MAE, MAPE, SMAPE, MaxError, MedAE
from blendr.metrics.balanced import BalancedLogLoss
from blendr.metrics.base import Metric
from blendr.metrics.concordance import ConcordanceIndex
from blendr.metrics.correlation import Pearson, Spearman
from blendr.metrics.custom import CustomMetric
from blendr.metrics.deviance import GammaDeviance, PoissonDeviance
from blendr.metrics.explained import D2AbsoluteError, D2Brier, D2LogLoss, ExplainedVariance
from blendr.metrics.kappa import QWK
from blendr.metrics.labels import (
    MCC,
    Accuracy,
    BalancedAccuracy,
    ColumnAccuracy,
    NegativeLikelihoodRatio,
    PositiveLikelihoodRatio,
)
from blendr.metrics.partial_auc import PartialAUC, PartialAUCAboveTPR
from blendr.metrics.precision_recall import AVERAGES, STATISTICS, AveragedMetric, PositiveClassMetric
from blendr.metrics.probability import Brier, LogLoss
from blendr.metrics.quantiles import Pinball, Winkler
from blendr.metrics.ranking import AUC, AveragedAUC, AveragePrecision, Gini, NormalizedGini
from blendr.metrics.relative import RMSPE
from blendr.metrics.retrieval import NDCG
from blendr.metrics.squared import MSE, MSLE, R2, RMSE, RMSLE
from blendr.metrics.top_k import MapAtK, TopKAccuracy

__all__ = ["CustomMetric", "Metric", "get_metric"]

# The most common come first, since an error message lists only the first names.
_METRICS: list[Metric] = [
    AUC(), LogLoss(), Accuracy(), RMSE(), MAE(), RMSLE(), MSE(), R2(), QWK(), MCC(), MapAtK(3), BalancedAccuracy(),
    Gini(), AveragePrecision(), Brier(), MAPE(), SMAPE(), MedAE(), Pearson(), Spearman(),
    RMSPE(), BalancedLogLoss(), NDCG(10), PartialAUC(0.1), PartialAUCAboveTPR(0.8),
    ConcordanceIndex(), Pinball([0.5]), Winkler(0.9),
    *(PositiveClassMetric(statistic) for statistic in STATISTICS),
    *(AveragedMetric(statistic, average) for statistic in STATISTICS for average in AVERAGES),
    ColumnAccuracy(), TopKAccuracy(), PositiveLikelihoodRatio(), NegativeLikelihoodRatio(), NormalizedGini(),
    AveragedAUC(is_one_vs_one=False, is_weighted=True),
    AveragedAUC(is_one_vs_one=True, is_weighted=False),
    AveragedAUC(is_one_vs_one=True, is_weighted=True),
    MSLE(), MaxError(), PoissonDeviance(), GammaDeviance(),
    ExplainedVariance(), D2AbsoluteError(), D2Brier(), D2LogLoss(),
]  # fmt: skip
_METRICS_BY_NAME = {metric.name: metric for metric in _METRICS}

# Names in scikit-learn and elsewhere, without a `neg_` prefix or a `_score` suffix.
_ALIASES = {
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "auc_roc": "auc",
    "ap": "average_precision",
    "pr_auc": "average_precision",
    "log_loss": "logloss",
    "balanced_log_loss": "balanced_logloss",
    "root_mean_squared_percentage_error": "rmspe",
    "cross_entropy": "logloss",
    "brier_score_loss": "brier",
    "acc": "accuracy",
    "f1_macro": "macro_f1",
    "matthews_corrcoef": "mcc",
    "quadratic_kappa": "qwk",
    "quadratic_weighted_kappa": "qwk",
    "root_mean_squared_error": "rmse",
    "mcrmse": "rmse",
    "mean_squared_error": "mse",
    "root_mean_squared_log_error": "rmsle",
    "mean_squared_log_error": "msle",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "median_absolute_error": "medae",
    "mean_poisson_deviance": "poisson_deviance",
    "mean_gamma_deviance": "gamma_deviance",
    "c_index": "concordance",
    "concordance_index": "concordance",
    "pearsonr": "pearson",
    "spearmanr": "spearman",
}


def get_metric(metric: str | Metric | Callable[..., float] | None, greater_is_better: bool | None = None) -> Metric:
    """Resolve a metric argument.

    Parameters
    ----------
    metric : str, Metric or callable
        A name, an instance, or a function of `(y_true, y_pred)`.
    greater_is_better : bool, optional
        Required for a function. For any other metric it must agree with the metric's direction.

    Returns
    -------
    Metric
    """
    if callable(metric):
        if greater_is_better is None:
            raise InputError("A metric function needs its direction. Pass greater_is_better=True or False.")
        return CustomMetric(metric, greater_is_better)
    instance = metric if isinstance(metric, Metric) else _look_up_metric(metric)
    if greater_is_better not in (None, instance.greater_is_better):
        raise InputError(
            f"{instance.name} has its own direction, greater_is_better={instance.greater_is_better}; "
            f"got {greater_is_better}. Leave the direction out."
        )
    return instance


def _look_up_metric(name: object) -> Metric:
    snake_case_name = re.sub(r"[\s-]+", "_", str(name).strip().lower())
    key = re.sub(r"^neg_|_score$", "", snake_case_name)
    if match := re.fullmatch(r"map@?([1-9]\d{0,3})", key):
        return MapAtK(int(match[1]))
    if match := re.fullmatch(r"ndcg(_exp)?@?([1-9]\d{0,5})", key):
        return NDCG(int(match[2]), is_exponential=bool(match[1]))
    if match := re.fullmatch(r"(?:partial_auc|pauc)(_tpr)?@(\d*\.?\d+)", key):
        return (PartialAUCAboveTPR if match[1] else PartialAUC)(float(match[2]))
    if match := re.fullmatch(r"pinball@(\d*\.?\d+(?:,\d*\.?\d+)*)", key.replace(",_", ",")):
        return Pinball([float(level) for level in match[1].split(",")])
    if match := re.fullmatch(r"winkler@(\d*\.?\d+)", key):
        return Winkler(float(match[1]))
    key = _ALIASES.get(key, key)
    if key in _METRICS_BY_NAME:
        return copy(_METRICS_BY_NAME[key])
    problem = "No metric was given" if name is None else f"Unknown metric {name!r}"
    raise InputError(f"{problem}. {format_suggestion(key, _METRICS_BY_NAME)}")
