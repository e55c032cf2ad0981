"""Print the wall-clock and CPU seconds of a process's first `simulate` on a fit: 16 runs of 50 steps.

`inference.py` runs this with each interpreter. The arguments are a Python file, and a name for which the file's
`build_case(name)` returns a model, the arms, the rewards, a dict of further columns, and the number of arms.
"""

import runpy
import sys
import time

import bayesbandit as bb

model, arm, reward, columns, arm_count = runpy.run_path(sys.argv[1])["build_case"](sys.argv[2])
posterior = bb.fit(model, arm, reward, arms=arm_count, **columns)
wall_start = time.perf_counter()
cpu_start = time.process_time()
bb.simulate(bb.policies.Thompson(), bb.envs.FromPrior(posterior), posterior, horizon=50, runs=16, seed=0)
print(time.perf_counter() - wall_start, time.process_time() - cpu_start)
