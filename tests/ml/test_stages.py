from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_matches_statsmodels, simulate

import shardfit

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def rows():
    return simulate(600)[["x", "z", "h", "binary", "real"]]


def test_pipeline_persists(spark, rows, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import Binarizer

    from shardfit.ml import GLM

    stages = [
        Binarizer(threshold=3, inputCol="z", outputCol="high"),
        GLM(formula="binary ~ x + high + h", family="binomial", predictionCol="risk"),
    ]
    frame = spark.createDataFrame(rows.assign(prediction=0.0))
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    Pipeline.load(str(tmp_path / "pipeline")).fit(frame).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model"))

    theirs = smf.glm(
        "binary ~ x + high + h",
        rows.assign(high=1.0 * (rows["z"] > 3)),
        family=sm.families.Binomial(),
    ).fit(tol=1e-12)
    assert_matches_statsmodels(model.stages[1].result, theirs)
    predicted = model.transform(frame).toPandas()
    np.testing.assert_allclose(predicted["risk"], theirs.fittedvalues, rtol=1e-6)
    assert (predicted["prediction"] == 0).all()
    with pytest.raises(shardfit.OptionError, match="`formula`"):
        GLM(formla="y ~ x")


def test_pipelines_that_the_first_release_saved(spark):
    from pyspark.ml import Pipeline, PipelineModel

    samples = Path(__file__).parents[1] / "saved_models" / "1"
    rows = pd.read_parquet(samples / "rows.parquet", columns=["x", "h", "w", "count"])
    theirs = smf.glm("count ~ x + h", rows, family=sm.families.Poisson(), var_weights=rows["w"])
    theirs, frame = theirs.fit(tol=1e-12), spark.createDataFrame(rows)
    for model in (
        PipelineModel.load(str(samples / "pipeline" / "fitted")),
        Pipeline.load(str(samples / "pipeline" / "unfitted")).fit(frame),
    ):
        found = model.stages[0].result.coefficients.set_index("term")
        np.testing.assert_allclose(found["std_error"][theirs.bse.index], theirs.bse, rtol=1e-6)
        predicted = model.transform(frame).toPandas()["mean"]
        np.testing.assert_allclose(predicted, theirs.fittedvalues, rtol=1e-6)


def test_cross_validator(spark, rows, tmp_path):
    from pyspark.ml.evaluation import RegressionEvaluator
    from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

    from shardfit.ml import GLM

    glm = GLM(formula="real ~ x + z")
    tuned = CrossValidator(
        estimator=glm,
        estimatorParamMaps=ParamGridBuilder().addGrid(glm.regParam, [50.0, 0.0]).build(),
        evaluator=RegressionEvaluator(labelCol="real"),
        numFolds=2,
        parallelism=2,
        seed=1,
    ).fit(spark.createDataFrame(rows).coalesce(1))
    tuned.save(str(tmp_path / "tuned"))
    best = CrossValidatorModel.load(str(tmp_path / "tuned")).bestModel
    assert best.getOrDefault("regParam") == 0
    assert_matches_statsmodels(best.result, smf.ols("real ~ x + z", rows).fit())
