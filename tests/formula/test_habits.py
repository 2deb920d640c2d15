"""Formulas as R users write them, against R's results where a copy lies beside the repository."""

import numpy as np
import pytest
from r_reference import REFERENCE, reference_cases

import shardfit

CASES = reference_cases("extended.json", "habits")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_r(case, engine):
    path, expect = REFERENCE / "data" / case["data"], case["expect"]
    fit = shardfit.fit(path, case["formula"], engine=engine, **case["options"])
    table = fit.coefficients
    assert np.abs((table["estimate"] - expect["estimate"]) / expect["std_error"]).max() < 1e-4
    np.testing.assert_allclose(table["std_error"], expect["std_error"], rtol=1e-4)
    assert fit.stats.deviance == pytest.approx(expect["deviance"], rel=1e-8)
    assert fit.stats.nobs == expect["nobs"]
