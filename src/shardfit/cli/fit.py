"""`shardfit fit`."""

import argparse
import sys
import warnings
from typing import Any

from shardfit.choices import COV_TYPES, WEIGHT_TYPES, ElasticNet, Subsample
from shardfit.cli.parser import Parser, add_command
from shardfit.cli.reading import add_csv_flags, add_engine_flags, spark_if_asked, take
from shardfit.control import Control
from shardfit.errors import OptionError, ShardfitWarning, plain_text

_REPORT = "report.html"
_FAMILIES = (
    "gaussian (default), binomial, poisson, gamma, inverse_gaussian, quasibinomial, quasipoisson, "
    "negative_binomial, negative_binomial(THETA), tweedie(POWER), pseudo_huber(DELTA), "
    "multinomial, ordinal or cox"
)


def register(commands: Any) -> None:
    about = "fit a model, print its summary and save it"
    parser = add_command(commands, "fit", about, _run)
    parser.add_argument(
        "data", nargs="?", metavar="DATA", help="Parquet, CSV or Delta: file, folder or URI"
    )
    parser.add_argument("--where", help="which rows to keep, such as 'amount < 60 & day > 3'")
    parser.add_argument("--conf", metavar="FILE", help="a TOML file with any of these settings")
    parser.add_argument("--out", metavar="DIR", help="where to save the model and its report")
    parser.add_argument("--overwrite", action="store_true", help="replace a model saved there")
    parser.add_argument(
        "--report",
        action=argparse.BooleanOptionalAction,
        help="write report.html too (the default), which reads the data again",
    )
    parser.add_argument(
        "--by", metavar="COLUMN", action="append", help="fit each group of it apart; repeatable"
    )
    add_model_flags(parser)
    add_engine_flags(parser)
    add_csv_flags(parser)


def add_model_flags(parser: Parser, several: bool = False) -> None:
    model = parser.add_argument_group("the model")
    model.add_argument(
        "--formula",
        action="append" if several else "store",
        help="such as 'late ~ carrier + log(distance)'" + "; repeat it for more models" * several,
    )
    model.add_argument("--family", help=_FAMILIES)
    model.add_argument("--link", help="by default as in R")
    model.add_argument("--weights", metavar="COLUMN", help="R's prior weights, by default")
    model.add_argument("--weight-type", help=" or ".join(WEIGHT_TYPES))
    model.add_argument("--offset", metavar="COLUMN", help="added to the linear predictor as it is")
    model.add_argument("--penalty", help="firth, flic (Firth, then the intercept) or elastic_net")
    model.add_argument("--alpha", type=float, action="append", help="repeat it to cross-validate")
    model.add_argument("--l1-ratio", type=float, help="1 is the lasso, 0 ridge; default 0.5")
    model.add_argument("--folds", type=int, help="for cross-validation; default 5")
    model.add_argument("--cov-type", help=", ".join(COV_TYPES))
    model.add_argument(
        "--cluster",
        metavar="COLUMN",
        action="append",
        help="for --cov-type cluster or CR3; twice for two ways",
    )

    method = parser.add_argument_group("the method")
    method.add_argument(
        "--method", help="exact (default), or one that communicates less, such as gm"
    )
    method.add_argument("--centers", type=_centers, help="a column, or a number of random centers")
    method.add_argument("--rounds", type=int, help="for csl, mg and gm: that many published steps")
    method.add_argument("--ratio", type=float, help="for subsample: non-events for each event")
    method.add_argument("--seed", type=int, help="for anything random; default 0")
    method.add_argument("--start", type=float, action="append", help="repeat it for each term")
    method.add_argument("--tolerance", type=float, help="stop at a step this small, such as 1e-9")
    method.add_argument("--max-rounds", type=int, help="give up after this many steps; default 100")
    method.add_argument("--scratch", metavar="DIR", help="a folder or URI that all workers share")
    method.add_argument("--cache-bytes", type=int, help="memory for rows, in-process")


def _centers(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _run(parser: Parser, options: dict[str, Any]) -> None:
    options = parser.with_job_file(options)
    for name, flag in (("data", "DATA"), ("formula", "--formula")):
        if name not in options:
            parser.error(f"`{flag}` is required, on the command line or in the --conf file")
    out, overwrite = options.pop("out", None), options.pop("overwrite", False)
    if "by" in options and options.get("report"):
        parser.error("a report is of one model, so `--report` does not go with `--by`")
    extras, saved = [_REPORT] if options.pop("report", "by" not in options) else [], None
    gather_settings(options)

    from shardfit.api.fit import fit
    from shardfit.data.csv.options import CsvOptions
    from shardfit.data.tables.recognising import pinned
    from shardfit.engines.overlap import Origin
    from shardfit.report.page import bare_report
    from shardfit.results import storage

    csv = take(options, CsvOptions)
    with spark_if_asked(options), warnings.catch_warnings():
        warnings.simplefilter("ignore", ShardfitWarning)  # The summary says it all.
        warnings.filterwarnings("ignore", module="pyspark")
        if out:
            storage.check_destination(out, overwrite, Origin.of(options["data"]), extras)
        options["data"] = pinned(options["data"])  # The report reads it again.
        if "by" in options:
            return _fit_groups(options, csv, out, overwrite)
        result = fit(csv=csv, **options)
        try:
            if out:  # First with a page that needs neither data nor plots.
                pages = {name: bare_report(result).html.encode() for name in extras}
                saved = storage.save(result, out, overwrite, pages)
            if out and extras:
                _complete_report(result, out, options, csv)
        finally:  # Neither a full disk nor a closed pipe costs both the summary and the model.
            print(result.summary(), flush=True)
        if saved:
            print(f"\nSaved to {plain_text(saved)}")


def _fit_groups(options: dict[str, Any], csv: Any, out: str | None, overwrite: bool) -> None:
    from shardfit.api.fit_by import fit_by
    from shardfit.data.location import Location

    fits = fit_by(csv=csv, **options)
    try:
        if out:
            fits.save(out, overwrite)
    finally:
        print(fits.summary(), flush=True)
    if out:
        print(f"\nSaved to {plain_text(str(Location(out)))}")


def _complete_report(result: Any, out: str, options: dict[str, Any], csv: Any) -> None:
    """Whatever fails here, the job has succeeded: the model is saved."""
    from shardfit.api.pricing import pricing_of
    from shardfit.engines.base import Subset
    from shardfit.engines.choice import open_store
    from shardfit.inference.diagnostics import no_diagnostics
    from shardfit.report.page import full_report

    rows = Subset(options["data"], options.get("where"))
    reading = {"engine": options.get("engine"), "csv": csv, "control": options["control"]}
    try:
        diagnostics = no_diagnostics(result.model) or result.diagnostics(rows, **reading)
    except Exception as error:
        diagnostics = f"The diagnostics failed: {error}"
        _warn(diagnostics)
    try:
        has_rows = not isinstance(diagnostics, str)
        pricing = pricing_of(result, rows, **reading) if has_rows else None
        open_store(out).write(_REPORT, full_report(result, diagnostics, pricing).html.encode())
    except Exception as error:
        _warn(f"{_REPORT} has only the summary: {error}")


def _warn(message: str) -> None:
    print(f"shardfit: warning: {plain_text(message)}", file=sys.stderr)


def gather_settings(options: dict[str, Any]) -> None:
    """Turn flags into the objects that `fit` takes."""
    options["control"] = take(options, Control)
    if subsample := take(options, Subsample):
        if options.get("method", "").casefold() != "subsample":
            raise OptionError("`--ratio` is for `--method subsample`. Give both, or neither.")
        options["method"] = subsample
    penalty = options.get("penalty", "").casefold().replace("-", "").replace("_", "")
    if penalty == "elasticnet" or options.keys() & {"alpha", "l1_ratio", "folds"}:
        if "alpha" not in options:
            raise OptionError("The elastic net needs `--alpha`, the strength of the penalty.")
        if penalty not in ("", "elasticnet"):
            raise OptionError("`--alpha` chooses the elastic net, so leave `--penalty` out.")
        options["penalty"] = take(options, ElasticNet)
