"""Four NUTS chains with a shared warm-up, run again with smaller steps until they pass the diagnostics.

The warm-up is a sequence of windows. After each, the draws of all chains set either the centering of the parameters or
the mass matrix. The mass matrix minimizes the Fisher divergence, which uses the gradients too, and so needs few draws.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit._utils.concurrency import map_parallel
from bayesbandit._utils.progress import create_progress_bar
from bayesbandit._utils.typing import Array, Floats
from bayesbandit.inference.diagnostics import MIN_ESS, Diagnostics
from bayesbandit.inference.model import FlatModel, evaluate_parameters
from bayesbandit.inference.nuts_kernel import MAX_TREE_DEPTH, STATISTIC_NAMES, KernelConfig, run_transitions
from bayesbandit.inference.reparam import estimate_centering
from bayesbandit.inference.rows import Rows
from bayesbandit.inference.tracing import compile_function

CHAIN_COUNT = 4
TRANSITIONS_PER_CALL = 252  # a multiple of every thinning
MAX_DENSE_PARAMETERS = 48
MAX_CENTERING_DRAWS = 800
MAX_THINNING = 2
FREE_WORK = 500
"""Cells evaluated for each draw that cost little beside a fit's overhead, and so buy more independent draws."""
MIN_EFFICIENCY = 0.5
"""Chains whose ESS is below this share of the draws are extended, and thinned by their autocorrelation time."""
MAX_EXTENSION_FACTOR = 6
MAX_EXTENDED_WORK = 20_000
"""Cells evaluated for each draw of extended chains."""


class NutsConfig(NamedTuple):
    target_acceptance: float
    thinning: int
    warmup_factor: int


class Window(NamedTuple):
    length: int
    max_depth: int
    adapts: str
    """"diagonal", "centering", "metric" or "step_size"."""


ATTEMPTS = (NutsConfig(0.8, 1, 1), NutsConfig(0.95, 1, 2), NutsConfig(0.99, 2, 3), NutsConfig(0.998, 2, 4))
WINDOWS = (
    Window(15, 5, "diagonal"),
    Window(25, 6, "diagonal"),
    Window(40, 8, "diagonal"),
    Window(60, MAX_TREE_DEPTH, "centering"),
    Window(80, MAX_TREE_DEPTH, "centering"),
    Window(80, MAX_TREE_DEPTH, "metric"),
    Window(75, MAX_TREE_DEPTH, "step_size"),
)


class Chains(NamedTuple):
    model: FlatModel
    """With the centering under which the positions are meant."""
    positions: Floats
    """(chain_count, draw_count, parameter_count)."""
    means: Floats
    """(chain_count, draw_count, arm_count)."""
    statistics: dict[str, Array]
    """Each of shape (chain_count, draw_count), under its name in ArviZ."""
    diagnostics: Diagnostics | None


def sample_chains(
    model: FlatModel,
    rows: Rows,
    starts: Floats,
    draw_count: int,
    generator: np.random.Generator,
    *,
    jump_block_count: int = 0,
    attempts: tuple[NutsConfig, ...] = ATTEMPTS,
) -> Chains:
    """Sample the posterior.

    Parameters
    ----------
    model : FlatModel
    rows : Rows
        The observations, in segments; ignored unless the model is rowwise.
    starts : ndarray of shape (start_count, parameter_count)
    draw_count : int
        For each chain.
    generator : numpy.random.Generator
    jump_block_count : int
        If positive, each transition also proposes a draw from the prior for each of this many independent blocks.
    attempts : tuple of NutsConfig

    Returns
    -------
    Chains
        Those of the first attempt that passes the diagnostics, or else those of the last.
    """
    # The chains of an improper density overflow, which the diagnostics report.
    with create_progress_bar(0, " transitions") as bar, np.errstate(all="ignore"):
        sampler = _Sampler(
            model,
            rows,
            jump_block_count,
            starts[np.arange(CHAIN_COUNT) % len(starts)],
            np.full(CHAIN_COUNT, np.log(0.25)),
            generator.spawn(CHAIN_COUNT),
            bar,
        )
        windows: tuple[Window, ...] = WINDOWS
        for config in attempts:
            for window in windows:
                step_count = sampler.adapt(window, config)
            work = step_count * (rows.repeats.size + model.parameter_count)
            thinning = max(config.thinning, min(int(FREE_WORK / work), MAX_THINNING))
            records = sampler.run(draw_count * thinning, config, thinning=thinning)
            chains, diagnostics = sampler.build_chains(records)
            if (factor := _select_extension_factor(diagnostics, thinning * work)) > 1:
                later = sampler.run((factor - 1) * draw_count * thinning, config, thinning=thinning)
                chains, diagnostics = sampler.build_chains(np.hstack([records, later])[:, factor - 1 :: factor])
            if not diagnostics.list_failed_checks():
                break
            sampler.update_centering(chains.positions)
            windows = WINDOWS[-2:]
    return chains


def _select_extension_factor(diagnostics: Diagnostics, work_per_draw: float) -> int:
    """Return how many times as long the chains should be. Longer chains would diverge at the same rate."""
    efficiency = diagnostics.ess / diagnostics.draws
    would_still_fail = diagnostics.has_excess_divergences or MAX_EXTENSION_FACTOR * diagnostics.ess < MIN_ESS
    if efficiency >= MIN_EFFICIENCY or would_still_fail:
        return 1
    return min(math.ceil(1 / efficiency), MAX_EXTENSION_FACTOR, int(MAX_EXTENDED_WORK / work_per_draw))


@dataclass
class _Sampler:
    """The state of the chains between windows."""

    model: FlatModel
    rows: Rows
    jump_block_count: int
    positions: Floats
    log_steps: Floats
    generators: list[np.random.Generator]
    bar: Any
    metric_factor: Floats = field(init=False)

    def __post_init__(self) -> None:
        self._set_metric(np.ones(self.model.parameter_count), 1.0)

    def run(self, count: int, config: NutsConfig, window: Window | None = None, thinning: int = 1) -> Floats:
        """Advance every chain, and return the kernel's records, of shape (chain_count, count / thinning, ...)."""
        size = self.model.parameter_count
        max_depth = window.max_depth if window else MAX_TREE_DEPTH
        self.bar.total += CHAIN_COUNT * count
        with jax.enable_x64():
            model, rows = jax.device_put((self.model, self.rows))

        def call_kernel(chain: int, step_state: Array, length: int) -> Any:
            generator = self.generators[chain]
            momenta = np.zeros((TRANSITIONS_PER_CALL + 1, size))
            generator.standard_normal(out=momenta[: length + 1])
            seeds = generator.bit_generator.random_raw(len(momenta))
            settings = KernelConfig(self.metric_factor, length, max_depth, config.target_acceptance, window is not None)
            with jax.enable_x64():
                arguments = self.positions[chain], step_state, momenta, seeds, settings
                return map(np.asarray, _run_kernel(self.jump_block_count, model, rows, *arguments))

        def get_step_state(chain: int) -> Floats:
            log_step = self.log_steps[chain]
            return np.array([log_step, log_step, 0, 0, log_step + np.log(2)])

        def run_chain(chain: int) -> Floats:
            step_state = get_step_state(chain)
            parts = []
            for start in range(0, count, TRANSITIONS_PER_CALL):
                length = min(TRANSITIONS_PER_CALL, count - start)
                records, step_state = call_kernel(chain, step_state, length)
                self.positions[chain] = records[length, :size]
                parts.append(records[thinning : length + 1 : thinning])
                self.bar.update(length)
            self.log_steps[chain] = step_state[1]
            return np.concatenate(parts)

        call_kernel(0, get_step_state(0), 0)  # compile once, not in each thread
        return np.stack(map_parallel(run_chain, range(CHAIN_COUNT)))

    def build_chains(self, records: Floats) -> tuple[Chains, Diagnostics]:
        """Unpack and diagnose the result of `run`."""
        positions = records[..., : self.model.parameter_count].copy()
        columns = np.moveaxis(records[..., -len(STATISTIC_NAMES) :], -1, 0).copy()
        statistics = dict(zip(STATISTIC_NAMES, columns, strict=True))
        statistics |= {"diverging": statistics["diverging"] > 0, "n_steps": statistics["n_steps"].astype(int)}
        values = evaluate_parameters(self.model, positions)
        monitored = np.concatenate([values.unconstrained, values.means], axis=-1)
        diagnostics = Diagnostics.from_draws(monitored, int(statistics["diverging"].sum()))
        return Chains(self.model, positions, values.means, statistics, diagnostics), diagnostics

    def adapt(self, window: Window, config: NutsConfig) -> float:
        """Run one window of the warm-up, and return its mean number of leapfrog steps."""
        size = self.model.parameter_count
        records = self.run(window.length * config.warmup_factor, config, window)
        kept = records[:, records.shape[1] // 4 :]
        positions = kept[..., :size]
        if window.adapts == "centering":
            self.update_centering(positions)
        elif window.adapts != "step_size":
            is_dense = window.adapts == "metric" and size <= MAX_DENSE_PARAMETERS
            diagonal = self._get_diagonal()
            gradients = kept[..., size : 2 * size] / diagonal
            scales = _estimate_scales(positions, gradients, diagonal)
            factor = _estimate_dense_factor(positions / scales, gradients * scales) if is_dense else 1.0
            self._set_metric(scales, factor)
        return float(records[..., 2 * size + STATISTIC_NAMES.index("n_steps")].mean())

    def update_centering(self, positions: Floats) -> None:
        """Estimate the centering from these draws, and express the chains' state in the new coordinates."""
        stride = -(-positions.shape[1] * CHAIN_COUNT // MAX_CENTERING_DRAWS)
        values = evaluate_parameters(self.model, positions[:, ::-stride])
        parts = values.unconstrained, values.loc, values.scale
        centering = estimate_centering(*(part.reshape(-1, part.shape[-1]) for part in parts))
        origin, unit = centering.compute_affine_transform(values.loc, values.scale)
        transformed = (values.unconstrained - origin) / unit
        self.model = replace(self.model, centering=centering)
        self.positions = transformed[:, 0].copy()
        scales = np.sqrt(transformed.var(axis=1).mean(axis=0))
        self._set_metric(np.where((scales > 0) & np.isfinite(scales), scales, 1), 1.0)

    def _get_diagonal(self) -> Floats:
        return self.metric_factor if self.metric_factor.ndim == 1 else np.diag(self.metric_factor)

    def _set_metric(self, scales: Floats, factor: Array) -> None:
        """Set the metric's factor to diag(scales) @ factor. A small model's is always square, to compile once."""
        if len(scales) > MAX_DENSE_PARAMETERS:
            self.metric_factor = scales
        else:
            self.metric_factor = scales[:, None] * (factor if np.ndim(factor) else np.eye(len(scales)))


def _estimate_scales(positions: Floats, gradients: Floats, previous: Floats) -> Floats:
    """Return sqrt(sd(position) / sd(gradient)), which is the sd of a Gaussian, as a geometric mean over chains."""
    log_scales = np.log(positions.var(axis=1) / gradients.var(axis=1)) / 4
    is_valid = np.isfinite(log_scales) & (np.ptp(positions, axis=1) > 0)
    mean_log_scales = np.where(is_valid, log_scales, 0).sum(axis=0) / np.maximum(is_valid.sum(axis=0), 1)
    scales: Floats = np.where(is_valid.any(axis=0), np.exp(mean_log_scales), previous)
    return scales


def _estimate_dense_factor(positions: Floats, gradients: Floats) -> Floats:
    """Return a square root of the geometric mean of cov(position) and the inverse of cov(gradient)."""

    def compute_covariance(draws: Floats) -> Floats:
        centered = (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, draws.shape[-1])
        covariance: Floats = np.nan_to_num(centered.T @ centered / len(centered)).clip(-1e50, 1e50)
        return covariance + 1e-6 * np.eye(draws.shape[-1])

    def compute_power(matrix: Floats, exponent: float) -> Floats:
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        power: Floats = eigenvectors * eigenvalues.clip(1e-14) ** exponent @ eigenvectors.T
        return power

    gradient_covariance = compute_covariance(gradients)
    root = compute_power(gradient_covariance, 0.5)
    inner_factor = compute_power(root @ compute_covariance(positions) @ root, 0.25)
    factor: Floats = compute_power(gradient_covariance, -0.5) @ inner_factor
    return factor


@partial(compile_function, static_argnums=0)
def _run_kernel(jump_block_count: int, model: FlatModel, rows: Rows, *arguments: Any) -> tuple[Array, Array]:
    jump = partial(_apply_independence_proposal, model, rows, jump_block_count) if jump_block_count else None
    position, step_state, momenta, seeds, config = arguments
    return run_transitions(model.bind_log_density(rows), position, step_state, momenta, seeds, config, jump)


def _apply_independence_proposal(model: FlatModel, rows: Rows, block_count: int, position: Array, seed: Array) -> Array:
    """Propose a draw from the prior for each block. This Metropolis step crosses between the prior's modes."""
    rows = jax.tree.map(lambda array: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]), rows)
    proposal_key, acceptance_key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
    proposal = model.sample_prior(jax.random.key_data(proposal_key))[0]
    proposed, current = (model.evaluate_rows(each, rows.columns).log_likelihood for each in (proposal, position))
    row_ratios = jnp.where(rows.repeats > 0, rows.repeats * (proposed - current), 0)
    log_ratios = jax.ops.segment_sum(row_ratios, rows.columns["arm"] % block_count, block_count)
    is_accepted = jnp.log(jax.random.uniform(acceptance_key, log_ratios.shape)) < log_ratios
    indices = model.get_block_indices(block_count)
    return position.at[indices].set(jnp.where(is_accepted[:, None], proposal[indices], position[indices]))
