"""Every kind of request and reply is plain data."""

import contextlib
import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from samples import assert_same_fit, simulate, write_files

import shardfit
from shardfit.engines.work import Answer
from shardfit.protocol import codec
from shardfit.protocol.request import Disclosure, Request

LOGISTIC = {"family": "binomial"}
FITS = [
    ("real ~ bs(x, df=4) + poly(z, 2) + cr(w, df=3, constraints='center') + g", {}),
    ("real ~ x + I(2 * x) + g", {"method": "gm", "centers": 20}),
    ("real ~ x + g", {"cov_type": "cluster", "cluster": "site"}),
    ("real ~ x + g", {"cov_type": "cluster", "cluster": "g"}),
    ("real ~ x + C(site)", {"cov_type": "HC1"}),
    ("real ~ x + g", {"cov_type": "HC3"}),
    ("real ~ x + g", {"cov_type": "CR3", "cluster": "site"}),
    ("real ~ x + g", {"cov_type": "CR3", "cluster": "z"}),
    ("real ~ coded + g", {}),
    ("real ~ ns(x, 2) + lump(site, 75) + C(interaction(g, w %in% 1:2), base=2)", {}),
    ("binary ~ x + g", {**LOGISTIC, "method": "gm", "centers": "g"}),
    ("binary ~ x", {**LOGISTIC, "method": "gm_onestep", "centers": 4, "cov_type": "local"}),
    ("binary ~ x", {**LOGISTIC, "method": "gm", "centers": 4, "cov_type": "local"}),
    ("binary ~ x", {**LOGISTIC, "method": "rmle"}),
    ("binary ~ x", {**LOGISTIC, "method": "us"}),
    ("binary ~ x", {**LOGISTIC, "method": "subsample"}),
    ("binary ~ x", {**LOGISTIC, "penalty": "firth"}),
    ("binary ~ x", {**LOGISTIC, "penalty": shardfit.ElasticNet([0.1, 0.01])}),
    ("I(binary * (g != 'g001')) ~ g", {**LOGISTIC, "link": "identity"}),
    ("I(amount * (g != 'g001')) ~ g", {"link": "log"}),
    ("count ~ x + I(site > 5) | g + site^h", {"family": "negative_binomial"}),
    ("I(count * (z > 1.1)) ~ I(z > 1.1) + I(h == 'a') | site + h", {"family": "poisson"}),
    ("binary ~ x + (1 | g)", {**LOGISTIC, "cov_type": "cluster", "cluster": ["g", "site"]}),
    ("amount ~ 0 + z", {"family": "gamma"}),
    ("count ~ x", {"family": "negative_binomial"}),
    ("h ~ x", {"family": "multinomial", "cov_type": "HC0"}),
    ("Surv(w, binary) ~ x", {"family": "cox", "cov_type": "cluster", "cluster": "site"}),
    ("Surv(amount, binary) ~ x", {"family": "cox", "cov_type": "cluster", "cluster": "site"}),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = simulate(3000)
    rows["coded"] = rows.x.mask(rows.g == "g001", 99_999_999)
    return write_files(rows, tmp_path_factory.mktemp("codec") / "rows", 3)


@contextlib.contextmanager
def through_the_codec(seen):
    answer = Answer.__call__

    def coded(self, parts):
        task = self.task
        assert isinstance(task.request.disclosure, Disclosure)
        text = codec.dumps((task.request, task.reader and task.reader.design))
        seen.update(key for key in codec.REGISTERED if f'"{key}"' in text)
        request = codec.loads(text)[0]
        replies = answer(Answer(replace(task, request=request)), parts)
        return codec.loads(codec.dumps(replies))

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", shardfit.ShardfitWarning)
        patch.setattr(Answer, "__call__", coded)
        yield


@pytest.mark.filterwarnings("ignore::shardfit.ShardfitWarning")
def test_fits_are_the_same_when_all_that_is_said_goes_through_the_codec(folder, monkeypatch):
    seen = set()
    monkeypatch.setattr("shardfit.estimators.cox.ranges.TABLE_BYTES", 20_000)
    for formula, options in FITS:
        plain = shardfit.fit(folder, formula, **options)
        with through_the_codec(seen):
            assert_same_fit(shardfit.fit(folder, formula, **options), plain)
    monkeypatch.setattr("shardfit.inference.covariance._SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr("shardfit.protocol.requests.gather._RESERVOIR_ROWS", 100)
    monkeypatch.setattr("shardfit.protocol.requests.effects.complement.MOST_ENTRIES", 0)
    fit = shardfit.fit(folder, "binary ~ x + g", **LOGISTIC)
    effects, deviance = fit.marginal_effects(folder), fit.diagnostics(folder).deviance
    with through_the_codec(seen):
        assert fit.marginal_effects(folder).equals(effects)
        assert fit.diagnostics(folder).deviance == deviance
        assert fit.one_way(folder)["exposure"].sum() == 6000
        shardfit.fit(folder, "real ~ x | site + g")
        assert fit.plot("residuals", folder).axes
        small = shardfit.fit(folder, "real ~ C(w > 2)")
        assert small.lr_test(shardfit.fit(folder, "real ~ C(2 * w)"), folder).df.item() == 2
        shardfit.fit(folder, "real ~ C(site)", cov_type="cluster", cluster="x")
        shardfit.fit(folder, "binary ~ x", **LOGISTIC, method="ipw")
        with monkeypatch.context() as patch:  # Each center then keeps its own risk sets.
            patch.setattr("shardfit.estimators.cox.fit.Sampling", ())  # No engine is one.
            shardfit.fit(folder, "Surv(amount, binary) ~ x", family="cox", cov_type="HC0")
        for name, value in {"_LEAST_ROWS": 0, "_LEAST_PIECES": 0, "_HOPED_ERROR": 1}.items():
            monkeypatch.setattr(f"shardfit.estimators.setup.stages.{name}", value)
        shardfit.fit(folder, "binary ~ x", **LOGISTIC)
    kinds = {key: cls for key, cls in codec.REGISTERED.items() if issubclass(cls, Request)}
    assert {key for key, cls in kinds.items() if hasattr(cls, "label")} - seen == set()


def test_a_users_loss_is_not_plain_data():
    with pytest.raises(TypeError, match="not plain data"):
        codec.dumps(shardfit.Loss(np.add, np.add, np.add))


@pytest.mark.parametrize(
    "value",
    [
        {"popen": {"args": "true"}},
        {"array": ["object", [1], ["x"]]},
        {"gradient": {"family": 1, "beta": {"array": ["float64", [1], [0]]}}},
        {"null_loss": {"family": {"gaussian": {}}, "intercept": "0"}},
    ],
)
def test_only_registered_classes_of_the_declared_types_are_made(value):
    with pytest.raises((KeyError, TypeError)):
        codec.loads(json.dumps({"version": codec.VERSION, "value": value}))


def test_another_version_is_refused():
    with pytest.raises(ValueError, match="version"):
        codec.loads(json.dumps({"version": codec.VERSION + 1, "value": 1}))
