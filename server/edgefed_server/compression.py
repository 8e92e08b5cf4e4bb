"""Pruning and clustering, which the server applies to the aggregated weights in every round.

Averaging differently pruned or clustered models gives a dense one, so there is one mask and one
codebook for each kernel, and they are the server's. Pruned weights are gone for good. Clustered
ones keep their full precision on the server, where updates too small to reach the next centroid
add up until they do.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgefed_common.layout import Floats, Layout
from edgefed_common.messages import Encoding
from edgefed_common.settings import Settings

_CLUSTER_START = 0.5
_MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Compression:
    """The schedule. Round r's model is the one that round r produces."""

    settings: Settings
    layout: Layout

    def sparsity(self, round_number: int) -> float:
        """The share of each kernel that is zero: Zhu and Gupta, "To prune, or not to prune", 2017.

        It is reckoned in float32, as tensorflow-model-optimization's PolynomialDecay is.
        """
        if self.settings.prune_schedule == "constant":
            return self.settings.prune
        # Rounded first, because 0.07 * 100 is a hair above 7.
        end = max(math.ceil(round(self.settings.prune_end * self.settings.rounds, 9)), 1)
        left = np.float32(1) - np.float32(min(round_number, end)) / np.float32(end)
        return self.settings.prune * float(np.float32(1) - np.float32(float(left) ** 3))

    def pruned(self, round_number: int) -> bool:
        return self.sparsity(round_number) > 0

    def clustered(self, round_number: int) -> bool:
        start = self.settings.cluster_start
        if start is None:
            start = self.settings.prune_end if self.settings.prune else _CLUSTER_START
        return self.settings.clusters > 0 and round_number >= start * self.settings.rounds

    def complete(self, round_number: int) -> bool:
        """Whether this round's model has all the compression that was asked for."""
        pruned = self.sparsity(round_number) >= self.settings.prune
        return pruned and (not self.settings.clusters or self.clustered(round_number))

    def update_encoding(self, round_number: int) -> Encoding:
        """For the updates to this round's model."""
        return self.settings.update_encoding or (
            "int8" if self.clustered(round_number) else "float32"
        )

    def project(
        self, weights: Floats, last_model: Floats, round_number: int
    ) -> tuple[Floats, Floats]:
        """The weights that the server keeps, and the model that it sends."""
        weights = weights.copy()
        if self.pruned(round_number):
            for span in self.layout.kernels():
                if round_number and self.pruned(round_number - 1):
                    # Noise and server momentum reach even the weights that no device moved.
                    weights[span][last_model[span] == 0] = 0
                weights[span] = prune(weights[span], self.sparsity(round_number))
        model = weights.copy()
        if self.clustered(round_number):
            for span in self.layout.kernels():
                model[span] = cluster(weights[span], self.settings.clusters, last_model[span])
        return weights, model


def prune(kernel: Floats, sparsity: float) -> Floats:
    """Zero the smallest weights: at least this share of them, but never all."""
    # The tolerance keeps a float32 schedule's 0.80000001 from costing one more weight.
    zeros = min(math.ceil(len(kernel) * (sparsity - 1e-7)), len(kernel) - 1)
    pruned = kernel.copy()
    pruned[np.argsort(np.abs(kernel), kind="stable")[:zeros]] = 0
    return pruned


def cluster(kernel: Floats, clusters: int, last_kernel: Floats) -> Floats:
    """Move each non-zero weight to the nearest of at most `clusters` centroids. Zeros stay."""
    values = kernel[kernel != 0]
    if len(np.unique(values)) <= clusters:
        return kernel
    # Starting from the last codebook keeps k-means from hopping between optima each round.
    centroids = np.unique(last_kernel[last_kernel != 0])
    if len(centroids) != clusters:
        centroids = np.quantile(values, (np.arange(clusters) + 0.5) / clusters)
    return assign(kernel, k_means(values, centroids))


def k_means(values: Floats, centroids: Floats) -> Floats:
    """Lloyd's algorithm. On a line each cluster is an interval, so its mean is two prefix sums."""
    ordered = np.sort(values).astype(np.float64)
    sums = np.concatenate([[0.0], np.cumsum(ordered)])
    means = centroids.astype(np.float64)
    for _ in range(_MOST_ITERATIONS):
        edges = np.searchsorted(ordered, (means[:-1] + means[1:]) / 2, side="right")
        bounds = np.concatenate([[0], edges, [len(ordered)]])
        counts = np.diff(bounds)
        moved = np.sort(np.where(counts > 0, np.diff(sums[bounds]) / np.maximum(counts, 1), means))
        if np.array_equal(moved, means):
            break
        means = moved
    return means.astype(np.float32)


def assign(kernel: Floats, centroids: Floats) -> Floats:
    nearest = centroids[np.searchsorted((centroids[:-1] + centroids[1:]) / 2, kernel)]
    return np.where(kernel != 0, nearest, 0).astype(np.float32)
