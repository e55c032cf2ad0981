"""Simulated paths of one arm's posterior mean, in a model with finitely many parameter values and observations."""

from typing import NamedTuple

import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.numerics.backend import split_into_blocks
from bayesbandit.numerics.resampling import invert_cdf

PATHS_PER_ATOM = 16
PATHS_PER_BLOCK = 64
CONSECUTIVE_STAGE_COUNT = 8
STAGE_GROWTH = 0.35
"""Each later stage adds this fraction to the posterior's pseudo-count."""
MAX_PSEUDO_COUNT_GROWTH = 12  # beyond it the posterior is nearly Gaussian, and rests on few atoms


class MeanPaths(NamedTuple):
    """Weighted simulated paths of one arm's posterior after 1, 2, ... pulls."""

    means: Floats
    """Shape (pull_count, path_count)."""
    stds: Floats
    """Shape (pull_count, path_count)."""
    weights: Floats
    """Shape (path_count,)."""


class StagedMeanPaths(NamedTuple):
    """Weighted simulated paths of one arm's posterior mean, from the current one to the true mean."""

    pulls: Floats
    """Shape (J,), increasing from 0 to infinity."""
    means: Floats
    """Shape (J, path_count)."""
    weights: Floats
    """Shape (path_count,)."""


class DiscreteModel(NamedTuple):
    """Each path takes one atom as the true parameter, and follows the posterior over all atoms."""

    masses: Floats
    """Shape (atom_count,)."""
    means: Floats
    """Shape (atom_count,)."""
    likelihoods: Floats
    """Shape (atom_count, node_count): the probability of each observation."""

    def simulate_paths(self, pull_count: int) -> MeanPaths:
        """Return the posterior after each of `pull_count` pulls."""
        nodes = self._sample_nodes(pull_count, np.random.default_rng(0))
        return MeanPaths(*self._follow_posteriors(nodes), self._get_path_weights())

    def simulate_stages(self, pseudo_count: float) -> StagedMeanPaths:
        """Return the mean after geometrically growing numbers of pulls, for a posterior with this `pseudo_count`."""
        pulls = list(range(CONSECUTIVE_STAGE_COUNT + 1))
        while pulls[-1] < MAX_PSEUDO_COUNT_GROWTH * (pseudo_count + 1):
            pulls.append(pulls[-1] + int(min(STAGE_GROWTH * (pseudo_count + pulls[-1]), 7 * pulls[-1])))
        generator = np.random.default_rng(0)
        nodes = self._sample_nodes(CONSECUTIVE_STAGE_COUNT, generator)
        weights = self._get_path_weights()
        counts = np.zeros((len(weights), self.likelihoods.shape[1]), np.float32)
        np.add.at(counts, (np.arange(len(weights)), nodes), 1)
        atoms = np.arange(len(self.masses)).repeat(PATHS_PER_ATOM)
        batches = np.diff(pulls[CONSECUTIVE_STAGE_COUNT:])
        later_means = self.simulate_moments(atoms, batches, np.zeros(len(atoms)), generator, counts)[0]
        means = np.vstack([0 * weights, self._follow_posteriors(nodes)[0], later_means.T, self.means[atoms]])
        means += self.masses @ self.means - (means @ weights)[:, None]  # the mean is a martingale
        return StagedMeanPaths(np.array([*pulls, np.inf]), means, weights)

    def simulate_moments(
        self, atoms: Array, batches: Array, thresholds: Floats, generator: np.random.Generator, counts: Array = 0
    ) -> Floats:
        """Return the posterior mean, variance and expected excess over a threshold after each batch of pulls.

        Parameters
        ----------
        atoms : integer ndarray of shape (S,)
            The true parameter of each path.
        batches : integer ndarray of shape (J,)
        thresholds : ndarray of shape (S,)
        generator : numpy.random.Generator
        counts : ndarray of shape (S, node_count), default 0
            The observations before the first batch.

        Returns
        -------
        ndarray of shape (3, S, J)
        """
        from scipy.sparse import csr_array  # a dense product is slower, as BLAS's threads contend with the callers'

        ratios = self.likelihoods / (self.masses @ self.likelihoods)
        log_likelihoods = np.ascontiguousarray(np.log(ratios.clip(1e-30)).T, np.float32)
        log_masses = np.log(self.masses).astype(np.float32)
        center = self.masses @ self.means
        scale = np.abs(self.means - center).max() or 1.0
        powers = (((self.means - center) / scale)[:, None] ** np.arange(3)).astype(np.float32)
        counts = counts + np.zeros((len(atoms), len(log_likelihoods)), np.float32)
        sums = np.empty((4, len(atoms), len(batches)))
        for block in split_into_blocks(len(atoms), PATHS_PER_BLOCK):
            excess = ((self.means - thresholds[block, None]) / scale).clip(0, 1e30).astype(np.float32)
            likelihoods = self.likelihoods[atoms[block]]
            log_posteriors = log_masses + csr_array(counts[block]) @ log_likelihoods
            for stage, batch in enumerate(batches):
                log_posteriors += (
                    csr_array(generator.multinomial(batch, likelihoods), dtype=np.float32) @ log_likelihoods
                )
                log_posteriors -= log_posteriors.max(axis=1, keepdims=True)
                posteriors = np.exp(log_posteriors.clip(-40))  # subnormal numbers are slow
                sums[:3, block, stage] = (posteriors @ powers).T
                sums[3, block, stage] = np.vecdot(posteriors, excess)
        means, squares, excess = sums[1:] / sums[0]
        return np.array([center + scale * means, scale**2 * (squares - means**2), scale * excess])

    def _get_path_weights(self) -> Floats:
        return self.masses.repeat(PATHS_PER_ATOM) / PATHS_PER_ATOM

    def _sample_nodes(self, pull_count: int, generator: np.random.Generator) -> Array:
        """Return observations (pull_count, path_count). An atom's paths are stratified, which removes most noise."""
        atom_count = len(self.masses)
        levels = np.empty((atom_count, pull_count, PATHS_PER_ATOM))
        for pull in range(pull_count):
            strata = generator.permuted(np.tile(np.arange(PATHS_PER_ATOM), (atom_count, 1)), axis=1)
            offsets = (generator.uniform() + np.arange(atom_count) * (5**0.5 - 1) / 2) % 1
            levels[:, pull] = (strata + offsets[:, None]) / PATHS_PER_ATOM
        return np.hstack([invert_cdf(*pair) for pair in zip(self.likelihoods, levels, strict=True)])

    def _follow_posteriors(self, nodes: Array) -> tuple[Floats, Floats]:
        """Return the posterior mean and sd after each row of `nodes` (pull_count, path_count), in float32."""
        weights, means, likelihoods = self
        factors = np.ascontiguousarray((likelihoods / likelihoods.max(axis=0)).T.clip(1e-12), np.float32)
        center = weights @ means
        scale = np.abs(means - center).max() or 1.0
        powers = (((means - center) / scale)[:, None] ** np.arange(3)).astype(np.float32)
        moments = np.empty((2, *nodes.shape))
        for block in split_into_blocks(nodes.shape[1], PATHS_PER_BLOCK):
            posteriors = np.tile(weights.astype(np.float32), (nodes[:, block].shape[1], 1))
            for pull, observed in enumerate(nodes[:, block]):
                posteriors *= factors[observed]
                sums = (posteriors @ powers).T
                moments[:, pull, block] = sums[1:] / sums[0]
                posteriors *= 1 / sums[0, :, None]
                np.maximum(posteriors, 1e-20, out=posteriors)  # subnormal numbers are slow
        return center + scale * moments[0], scale * np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0))
