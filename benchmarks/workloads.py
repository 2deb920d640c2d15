"""Synthetic data for the benchmarks: folders of Parquet files, generated from a seed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit


@dataclass(frozen=True)
class Workload:
    """Correlated numeric columns on unlike scales, and factors with Zipf-like level shares."""

    name: str
    rows: int
    numeric: int
    factors: tuple[int, ...] = ()
    family: str = "binomial"
    intercept: float = -1.0
    stream: int = 0  # Keeps the workloads' random numbers apart.
    files: int = 16
    group_rows: int = 250_000

    @property
    def numeric_names(self):
        return [f"x{j}" for j in range(self.numeric)]

    @property
    def factor_names(self):
        return [f"g{j}" for j in range(len(self.factors))]

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.numeric_names + self.factor_names)

    def tables(self, seed):
        rng = np.random.default_rng([seed, self.stream])
        slopes = rng.normal(size=self.numeric) / np.sqrt(self.numeric)
        effects = [rng.normal(scale=0.2, size=levels) for levels in self.factors]
        scales = np.exp(rng.uniform(-2, 4, size=self.numeric))
        centres = rng.normal(size=self.numeric) * scales
        is_count, rows = self.family == "poisson", self.rows // self.files
        for _ in range(self.files):
            standard = 0.8 * rng.normal(size=(self.numeric, rows)) + 0.6 * rng.normal(size=rows)
            eta = self.intercept + slopes @ standard * (0.5 if is_count else 1.0)
            values = standard * scales[:, None] + centres[:, None]
            columns = dict(zip(self.numeric_names, values, strict=True))
            for name, effect in zip(self.factor_names, effects, strict=True):
                shares = 1 / (5 + np.arange(len(effect)))
                codes = rng.choice(len(effect), size=rows, p=shares / shares.sum())
                columns[name] = pa.array([f"level{k:03}" for k in range(len(effect))]).take(codes)
                eta += effect[codes]
            y = rng.poisson(np.exp(eta)) if is_count else rng.random(rows) < expit(eta)
            yield pa.table({"y": y.astype(np.int32), **columns})

    def stored(self, root, seed=0, reshape=None):
        """The folder of this workload, written if it is not there. `reshape` maps the tables."""
        folder = Path(root) / f"{self.name}-{self.rows}-{seed}"
        if not (folder / "_SUCCESS").exists():
            folder.mkdir(parents=True, exist_ok=True)
            tables = self.tables(seed)
            for part, table in enumerate(reshape(tables) if reshape else tables):
                path = folder / f"part-{part:05}.parquet"
                pq.write_table(table, path, row_group_size=self.group_rows)
            (folder / "_SUCCESS").touch()
        return str(folder)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("dense", 8_000_000, 32),
        Workload("rare", 16_000_000, 16, intercept=-7.8, stream=1),
        Workload("factors", 4_000_000, 8, (10, 20, 50, 120, 300), "poisson", stream=2),
        Workload("wide", 1_000_000, 200, stream=3),
    )
}
