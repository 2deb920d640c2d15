"""The least that a fit could take: one read, and one gradient-and-Hessian pass in memory."""

import numpy as np

import shardfit
from shardfit.api.inputs import resolve_inputs
from shardfit.engines.centers import Centers
from shardfit.engines.local import LocalEngine
from shardfit.engines.parts import batch_rows
from shardfit.engines.sources.opening import open_source
from shardfit.engines.threads import in_threads
from shardfit.estimators.setup import measure
from shardfit.model.families import resolve_family
from shardfit.requests.derivatives import Derivatives

_NO_ROLES = dict.fromkeys(("weights", "offset", "centers", "cluster"))


def floor(bench, workload):
    source, family = open_source(workload.stored(bench.data)), resolve_family(workload.family, None)
    pieces, columns = source.pieces(source.names), len(source.names)

    def read(piece):
        return sum(map(len, piece.batches(batch_rows(columns))))

    reading, _ = bench.best(lambda: in_threads(read, pieces))
    inputs = resolve_inputs(source, workload.formula, family, frequency=False, seed=0, **_NO_ROLES)
    everything = shardfit.Control(cache_bytes=1 << 40)
    centers = Centers(LocalEngine(pieces, columns, source.partitions, everything), inputs)
    measure(centers)
    request = Derivatives(family, np.zeros(centers.layout.width))
    return reading + bench.best(lambda: centers.ask(request))[0]
