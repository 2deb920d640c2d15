"""The paper's formulas in plain NumPy, for equal centers. Nothing here uses shardfit."""

import numpy as np
import pandas as pd
from numpy.linalg import inv


class Paper:
    def __init__(self, family, m=25, n=150, seed=0):
        rng = np.random.default_rng(seed)
        self.family, self.m, self.n = family, m, n
        self.x = np.concatenate([np.ones((m, n, 1)), rng.normal(0.3, 1, size=(m, n, 2))], axis=2)
        mean = self.cumulants(self.x @ [-0.2, 0.5, -0.4])[0]
        self.y = rng.poisson(mean) if family == "poisson" else 1 * (rng.random((m, n)) < mean)
        self.fits = np.array([self.own_fit(i) for i in range(m)])
        self.mean = self.fits.mean(axis=0)

    def frame(self):
        columns = {"y": self.y, "a": self.x[..., 1], "b": self.x[..., 2]}
        site = np.arange(self.m).repeat(self.n)
        return pd.DataFrame({"site": site, **{k: v.ravel() for k, v in columns.items()}})

    def cumulants(self, eta):
        if self.family == "poisson":
            return np.exp(eta), np.exp(eta), np.exp(eta)
        p = 1 / (1 + np.exp(-eta))
        return p, p * (1 - p), p * (1 - p) * (1 - 2 * p)

    def row_gradients(self, i, t):
        return self.x[i] * (self.cumulants(self.x[i] @ t)[0] - self.y[i])[:, None]

    def row_hessians(self, i, t):
        return np.einsum("j,ja,jb->jab", self.cumulants(self.x[i] @ t)[1], self.x[i], self.x[i])

    def hessian(self, i, t):
        return self.row_hessians(i, t).mean(axis=0)

    def own_fit(self, i):
        t = np.zeros(3)
        for _ in range(25):
            t = t - inv(self.hessian(i, t)) @ self.row_gradients(i, t).mean(axis=0)
        return t

    def inverse_curvature(self, method, t):
        """And the mean gradient."""
        gradients = np.array([self.row_gradients(i, t).mean(axis=0) for i in range(self.m)])
        d, c = self.fits - self.mean, gradients - gradients.mean(axis=0)
        choices = {
            "csl": inv(self.hessian(0, t)),
            "mg": inv(-inv(d.T @ d) @ d.T @ c),
            "gm": -inv(c.T @ c) @ c.T @ d,
        }
        return choices[method], gradients.mean(axis=0)

    def dlsa(self):
        hessians = [self.hessian(i, t) for i, t in enumerate(self.fits)]
        return inv(sum(hessians)) @ sum(h @ t for h, t in zip(hessians, self.fits, strict=True))

    def iterate(self, method, rounds, t=None):
        t = self.mean if t is None else np.asarray(t)
        for _ in range(rounds):
            inverse, gradient = self.inverse_curvature(method, t)
            t = t - inverse @ gradient
        return t

    def one_step(self, method):
        """Theorem 3.2 with its full tensors, and the covariance of Corollary 3.1."""
        t0, x = self.fits[0], self.x[0]
        u = t0 - self.mean
        g, h = self.row_gradients(0, self.mean), self.row_hessians(0, self.mean)
        g, centred = g - g.mean(axis=0), h - h.mean(axis=0)
        q11 = g.T @ g / self.n
        q12 = np.mean([np.kron(a[:, None], b) for a, b in zip(g, centred, strict=True)], axis=0)
        third = self.cumulants(x @ self.mean)[2]
        q = np.einsum("j,ja,jb,jc->abc", third, x, x, x).reshape(9, 3) / self.n
        left = np.kron(np.eye(3), u[None])
        bias = inv(q11) @ left @ q12 @ u - inv(h.mean(axis=0)) @ left @ q @ u / 2
        w = self.inverse_curvature("gm", t0)[0]
        return self.iterate(method, 1, t0) - bias, w @ q11 @ w.T / (self.m * self.n)
