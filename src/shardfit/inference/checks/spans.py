"""Whether one model's columns lie in the span of another's, judged from the rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.linalg import null_space

from shardfit.design.gram import Gram
from shardfit.design.reader import Reader
from shardfit.errors import DataError
from shardfit.inference.checks.rows import OwnRows
from shardfit.inference.diagnostics import inputs_of
from shardfit.numerics import Array
from shardfit.numerics.linear import solve_free
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.request import ColumnRequest, Disclosure, Sums
from shardfit.results.record import FitRecord
from shardfit.scoring.model import FittedModel
from shardfit.scoring.new_rows import Columns, slices_of

_LEFT = 1e-10  # Of a column's sum of squares. One stray row in a billion leaves more.


@dataclass
class SpanSums(Sums):
    gram: Gram  # Of the larger model's columns.
    across: Array  # Each of the smaller's, times those.
    squares: Array
    unshared_rows: int = 0


@dataclass(frozen=True, eq=False)
class CrossDesigns(ColumnRequest[SpanSums]):
    small: FittedModel
    large: FittedModel
    label = "cross-product of two designs"
    discloses = Disclosure.SUMS

    def of_columns(self, columns: Columns) -> SpanSums:
        layout, own = self.large.design.layout, self.small.design.layout
        sums = SpanSums(
            Gram.empty(layout), np.zeros((own.width, layout.width)), np.zeros(own.width)
        )
        readers = [
            Reader(replace(inputs_of(model), numbered=True), model.design, counting=False)
            for model in (self.small, self.large)
        ]
        for some, _ in slices_of(columns, len(next(iter(columns.values()))), self.large.design):
            small, large = (read(pa.RecordBatch.from_pydict(dict(some))) for read in readers)
            if not np.array_equal(small.vectors["row"], large.vectors["row"]):
                sums.unshared_rows += len(np.setxor1d(small.vectors["row"], large.vectors["row"]))
                continue
            sums.gram.add(large, None)
            sums.squares += small.squared().transpose_times(ones := np.ones(len(small)))
            for column, values in zip(own.dense_columns, small.dense, strict=True):
                sums.across[column] += large.transpose_times(values)
            for cells, codes, numbers in small.coded():
                by_cell = large.sums_by(codes, len(cells), ones if numbers is None else numbers)
                sums.across[cells[cells >= 0]] += by_cell[cells >= 0]
        return sums


@dataclass(frozen=True, eq=False)
class Embedding:
    outside: list[str]  # The smaller model's terms that the larger does not span.
    images: Array  # Each of its free columns, as a combination of the larger's.

    @classmethod
    def of(cls, small: FitRecord, large: FitRecord, rows: OwnRows) -> "Embedding":
        centers, width = rows.problem.centers, large.model.design.layout.width
        models = (replace(fit.model, covariance=np.empty((0, 0))) for fit in (small, large))
        raw = RawCenters(centers.engine, centers.inputs, centers.ledger)
        sums = raw.ask(CrossDesigns(*models))
        if sums.unshared_rows:
            raise DataError(
                f"The fits are not on the same rows: {sums.unshared_rows:,} are usable for only "
                "one. Drop the rows that either would drop, and fit both to what is left."
            )
        images = solve_free(sums.gram.matrix(), sums.across.T, rows.problem.free[:width])
        assert images is not None, "free columns are independent"
        left = sums.squares - np.einsum("ij,ji->i", sums.across, images)
        free = ~np.isin(small.model.parameters.names[: len(left)], small.aliased)
        terms = np.array(small.model.design.layout.terms)[free & (left > _LEFT * sums.squares)]
        return cls(list(dict.fromkeys(terms.tolist())), images[:, free])

    def constraints(self, rows: OwnRows) -> Array:
        """The combinations of the larger model's parameters that are zero in the smaller."""
        free, reach = rows.problem.free, rows.problem.solver.reach
        scaled = self.images[free] * reach[free, None]
        scaled /= np.linalg.norm(scaled, axis=0)
        normals = null_space(scaled.T).T if scaled.size else np.eye(free.sum())
        constraints = np.zeros((len(normals), len(free)))
        constraints[:, free] = normals * reach[free]
        return constraints
