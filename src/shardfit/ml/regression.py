"""In place of MLlib's `LinearRegression` and `GeneralizedLinearRegression`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.regression import _GeneralizedLinearRegressionParams, _LinearRegressionParams
from pyspark.sql import DataFrame

from shardfit.api.fitted import Fit
from shardfit.api.new_data import reading
from shardfit.api.prepare import prepare
from shardfit.choices import ElasticNet
from shardfit.errors import ConvergenceError
from shardfit.families import Family, Tweedie, resolve_family
from shardfit.inference.diagnostics import inputs_of
from shardfit.ml.features import TrainingRows
from shardfit.ml.linear_model import VectorModel, refuse_unless
from shardfit.ml.stage import PipelineStage
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.requests.derivatives import Derivatives
from shardfit.scoring.sql.links import mean
from shardfit.scoring.sql.prediction import predicted
from shardfit.scoring.sql.rows import SqlRows

_MOST_NORMAL_FEATURES = 4_096  # Past this, MLlib's `auto` solver is l-bfgs.
_STRENGTH_TOLERANCE = 1e-7  # Relative; below MLlib's own `tol`.
_MOST_REFITS = 25

_Fitted = tuple[Fit, dict[str, Any]]


def _least_squares(rows: TrainingRows, given: Mapping[str, Any], unbiased: bool) -> _Fitted:
    """MLlib also standardises the label, which divides the ridge by its standard deviation."""
    if not given["regParam"]:
        return rows.fit(None)
    net = ElasticNet(given["regParam"], given.get("elasticNetParam", 0.0))
    spreads = rows.spreads()
    factor = spreads.unbiased if unbiased else 1.0
    lasso = given["regParam"] * net.l1_ratio
    ridge = given["regParam"] * (1 - net.l1_ratio) / (spreads.label * factor or 1.0)
    sizes = spreads.features * factor
    scales = sizes if given.get("standardization", True) else np.sign(sizes)
    return rows.fit(scales, penalty=ElasticNet(lasso + ridge, lasso / (lasso + ridge)))


def _reweighted_ridge(rows: TrainingRows, family: Family, strength: float) -> _Fitted:
    """MLlib penalises each step of IRLS, so its ridge grows with the mean working weight.

    That weight depends on the fit, so find the ridge by the secant method, on a log scale.
    """
    with prepare(rows.frame) as data:
        position, last = math.log(strength), None
        for _ in range(_MOST_REFITS):
            fitted = rows.fit(None, data, family=family, penalty=ElasticNet(math.exp(position), 0))
            gap = math.log(strength * _mean_working_weight(fitted[0], data)) - position
            if abs(gap) < _STRENGTH_TOLERANCE:
                return fitted
            slope = (gap - last[1]) / (position - last[0]) if last else -1.0
            position, last = position - gap / slope, (position, gap)
    raise ConvergenceError("The penalised fit did not settle. Use a smaller `regParam`.")


def _mean_working_weight(fit: Fit, data: Any) -> float:
    model, inputs = fit.model, inputs_of(fit.model)
    with reading(data, inputs.variables, None, None, None) as engine:
        request = Derivatives(model.family, model.beta, "expected")
        _, replies = RawCenters(engine, inputs, Ledger()).survey(model.design, sums=request)
    return float(replies["sums"].curvature / fit.stats.weight)


class _RegressionModel(VectorModel):
    def _transform(self, dataset: DataFrame) -> DataFrame:
        def outputs(rows: SqlRows) -> dict[str, str]:
            model = self.result.model
            (eta,) = predicted(rows, model, True, None)
            response = mean(rows.sql, model.family.link, eta)
            return {"linkPredictionCol": eta, "predictionCol": response}

        return self._with_outputs(dataset, outputs)


class LinearRegression(Estimator["LinearRegressionModel"], _LinearRegressionParams, PipelineStage):
    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> "LinearRegressionModel":
        given = self._given()
        refuse_unless(given, loss=["squaredError"], solver=["auto", "normal", "l-bfgs"])
        rows = TrainingRows(dataset, given)
        # MLlib's solvers differ in how they find a standard deviation.
        unbiased = given["solver"] == "l-bfgs" or len(rows.names) > _MOST_NORMAL_FEATURES
        return self._copyValues(LinearRegressionModel(*_least_squares(rows, given, unbiased)))


class LinearRegressionModel(_RegressionModel, _LinearRegressionParams):
    """Adds `prediction`."""

    scale = 1.0  # Only Huber's loss has another.


class GeneralizedLinearRegression(
    Estimator["GeneralizedLinearRegressionModel"], _GeneralizedLinearRegressionParams, PipelineStage
):
    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> "GeneralizedLinearRegressionModel":
        given = self._given()
        refuse_unless(given, solver=["irls"])
        family = _family(given)
        ElasticNet(given["regParam"])  # Checks it.
        rows = TrainingRows(dataset, given)
        if not given["regParam"]:
            fitted = rows.fit(None, family=family)
        elif family.is_quadratic:
            fitted = _least_squares(rows, given, unbiased=False)
        else:
            fitted = _reweighted_ridge(rows, family, given["regParam"])
        return self._copyValues(GeneralizedLinearRegressionModel(*fitted))


def _family(given: Mapping[str, Any]) -> Family:
    refuse_unless(given, family=["gaussian", "binomial", "poisson", "gamma", "tweedie"])
    if given["family"].lower() != "tweedie":
        refuse_unless(given, linkPower=(), variancePower=["0.0"])
        return resolve_family(given["family"], given.get("link"))
    refuse_unless(given, link=())
    power = given["variancePower"]
    link = f"power({np.format_float_positional(given.get('linkPower', 1 - power), trim='-')})"
    return resolve_family(Tweedie(power) if power else "gaussian", link)


class GeneralizedLinearRegressionModel(_RegressionModel, _GeneralizedLinearRegressionParams):
    """Adds `prediction`, and the linear predictor if `linkPredictionCol` is set."""
