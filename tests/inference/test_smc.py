import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from bayesbandit.inference import smc


def test_resample_move_rejects_a_region_where_rounding_inflates_the_density():
    positions = stats.norm.ppf(np.linspace(0.005, 0.995, 4000))[None]

    def evaluate(values):
        return -(values[0] ** 2) / 2 + 1000 * (values[0] > 3), -values

    with jax.enable_x64():
        stage = smc._Stage(jnp.asarray(positions), None, None, jnp.full(4000, 1 / 4000), 0.7, np.uint64(1))
        moved = np.asarray(smc._resample_move(stage, 3.0, evaluate).positions[0])
    assert moved.max() <= 3
    assert stats.kstest(moved, "norm").pvalue > 1e-5
    assert abs(np.corrcoef(moved, positions[0])[0, 1]) < 0.2
