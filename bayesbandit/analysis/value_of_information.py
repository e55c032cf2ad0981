"""With a number of users still to come: the gain from testing more or going adaptive, over choosing now."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from bayesbandit._utils.formatting import format_estimate, format_number, format_table
from bayesbandit.decisions.best_arm import expected_loss, prob_best
from bayesbandit.envs import FromPrior
from bayesbandit.posteriors.base import Posterior
from bayesbandit.posteriors.capabilities import estimate_state_size, get_mean_process, prepare_surrogate
from bayesbandit.simulation.results import compute_standard_error
from bayesbandit.simulation.simulate import estimate_run_count, simulate
from bayesbandit.solvers.optimal_stopping import StoppingSolution, solve_stopping
from bayesbandit.solvers.policies import Gittins
from bayesbandit.solvers.sample_size import EvenTest, optimize_even_test

STEP_BUDGET = 100_000_000
MAX_SIMULATED_HORIZON = 2_000_000
MAX_LOG_GROWTH = 15
MIN_CONTENDER_COUNT = 16
CONTENDER_VALUE_FRACTION = 0.99
CONTENDER_RUN_COUNT = 64  # the time that omitting arms saves is spent on further runs only up to this number


@dataclass(frozen=True)
class SimulatedGain:
    policy: str
    gain: float
    gain_se: float
    runs: int


@dataclass(frozen=True, repr=False)
class ValueOfInformation:
    """Each gain is in expected total reward over choosing the leader now. With `minimize`, it is the cost saved."""

    horizon: int
    choose_now: float
    """The expected total reward of giving everyone the leader."""
    even_test: EvenTest
    stopping: StoppingSolution | None
    """The optimal rule for ending a balanced test of two arms."""
    adaptive: SimulatedGain | None
    perfect_gain: float
    """The expected value of perfect information, which no gain can exceed."""
    is_approximate: bool
    """Whether dependent arms were treated as independent."""
    uses_pooled_prior: bool = False
    """Whether the prior is centered on the pooled mean, because the lead did not survive that."""

    @classmethod
    def from_posterior(
        cls, posterior: Posterior, horizon: int, *, minimize: bool, simulates: bool
    ) -> ValueOfInformation:
        losses = expected_loss(posterior, minimize=minimize)
        leader = int(losses.argmin())
        perfect_gain = horizon * float(losses[leader])
        is_approximate = not posterior.independent
        if is_approximate:
            posterior = _match_expected_loss(posterior.marginals(), losses[leader], minimize)
        else:
            posterior = prepare_surrogate(posterior)
        even_test = optimize_even_test(posterior, horizon, minimize=minimize)
        has_stopping_rule = simulates and len(posterior) == 2
        stopping = solve_stopping(posterior, horizon, minimize=minimize) if has_stopping_rule else None
        adaptive = None
        if simulates and horizon <= MAX_SIMULATED_HORIZON:
            adaptive = _simulate_gittins_gain(posterior, horizon, minimize)
        choose_now = horizon * float(posterior.mean()[leader])
        return cls(horizon, choose_now, even_test, stopping, adaptive, perfect_gain, is_approximate)

    def to_dict(self) -> dict[str, Any]:
        stopping = None
        if rule := self.stopping:
            stopping = {"should_stop": rule.should_stop, "per_arm": rule.expected_pulls, "gain": rule.gain}
        return {
            "users": self.horizon,
            "choose_now": self.choose_now,
            "test_more": {"per_arm": self.even_test.size, "gain": self.even_test.gain},
            "stopping": stopping,
            "adaptive": None if self.adaptive is None else asdict(self.adaptive) | {"simulated": True},
            "perfect_gain": self.perfect_gain,
            "approximate": self.is_approximate,
            "sceptical": self.uses_pooled_prior,
        }

    def build_rows(self) -> list[list[str]]:
        if self.even_test.size:
            rows = [[f"test {self.even_test.size:,} more per arm, then choose", format_number(self.even_test.gain)]]
        else:
            rows = [["test more: no size has a gain", "0"]]
        if self.stopping and self.stopping.should_stop:
            rows.append(["test until the optimal rule stops: it stops now", "0"])
        elif self.stopping:
            method = f"test until the optimal rule stops ({self.stopping.expected_pulls:,.0f} more per arm, on average)"
            rows.append([method, format_number(self.stopping.gain)])
        if self.adaptive:
            method = f"go adaptive with the {self.adaptive.policy} policy (simulated, {self.adaptive.runs:,} runs)"
            rows.append([method, format_estimate(self.adaptive.gain, self.adaptive.gain_se)])
        else:
            rows.append(["go adaptive: too long to simulate", ""])
        rows.append(["know the best arm (the most that is possible)", format_number(self.perfect_gain)])
        return rows

    def describe(self) -> str:
        total = format_number(self.choose_now, 4)
        sentences = [f"Choosing now for the {self.horizon:,} still to come is expected to total {total}."]
        if self.uses_pooled_prior:
            sentences.append("These figures use the prior centered on the pooled mean.")
        if self.is_approximate:
            sentences.append("These figures are approximate: they take the arms as independent.")
        return " ".join(sentences)

    def __repr__(self) -> str:
        return f"{self.describe()}\n\n{format_table(['instead', 'expected gain'], self.build_rows())}"


def _select_contenders(posterior: Posterior, minimize: bool) -> Posterior:
    """Return the arms that are likeliest to be best, as many as hold nearly all of the value of perfect information."""
    losses = expected_loss(posterior, minimize=minimize)
    probabilities = prob_best(posterior, minimize=minimize)
    order = np.lexsort((-probabilities, np.arange(len(losses)) != losses.argmin()))  # the leader is first
    arm_count = MIN_CONTENDER_COUNT
    while arm_count < len(posterior):
        contenders = posterior.take(order[:arm_count])
        loss = expected_loss(contenders, minimize=minimize)[0]
        if loss >= CONTENDER_VALUE_FRACTION * losses.min():
            return contenders
        arm_count += arm_count // 4
    return posterior


def _simulate_gittins_gain(posterior: Posterior, horizon: int, minimize: bool) -> SimulatedGain | None:
    """Return the gain over choosing the leader now, or None if it takes too long to simulate."""
    max_runs = max(estimate_run_count(STEP_BUDGET, horizon, estimate_state_size(posterior)), CONTENDER_RUN_COUNT)
    posterior = _select_contenders(posterior, minimize)
    if horizon > STEP_BUDGET // estimate_state_size(posterior):
        return None
    losses = expected_loss(posterior, minimize=minimize)
    leader = int(losses.argmin())
    perfect_gain = horizon * float(losses[leader])
    runs = min(estimate_run_count(STEP_BUDGET, horizon, estimate_state_size(posterior)), max_runs)
    simulation = simulate(
        Gittins(), FromPrior(posterior), posterior, horizon=horizon, runs=runs, seed=0, minimize=minimize
    )
    result = simulation[Gittins.name()]
    if (result.pulls[:, leader] == horizon).all():  # it never left the leader, so any gain is rounding error
        return SimulatedGain(Gittins.name(), 0.0, 0.0, runs)
    # The leader's mean regret is known exactly, so it serves as a control variate.
    leader_regrets = horizon * result.gaps[:, leader]
    slope = np.cov(leader_regrets, result.regret)[0, 1] / (leader_regrets.var(ddof=1) or 1)
    gains = perfect_gain - result.regret + slope * (leader_regrets - perfect_gain)
    return SimulatedGain(Gittins.name(), float(gains.mean()), compute_standard_error(gains), runs)


def _match_expected_loss(marginals: Posterior, target_loss: float, minimize: bool) -> Posterior:
    """Narrow the marginals to the joint posterior's expected loss: uncertainty that all arms share costs nothing."""
    pseudo_counts = get_mean_process(marginals).process.get_pseudo_count()

    def narrow(log_growth: float) -> Posterior:
        return marginals.impute_pending_rewards(pseudo_counts * np.expm1(log_growth))

    def compute_excess_loss(log_growth: float) -> float:
        losses = narrow(log_growth).compute_best_arm_statistics(minimize=minimize).expected_loss
        return float(losses.min() - target_loss)

    if compute_excess_loss(0) > 0 > compute_excess_loss(MAX_LOG_GROWTH):
        return narrow(brentq(compute_excess_loss, 0, MAX_LOG_GROWTH, xtol=1e-3))
    return narrow(0)
