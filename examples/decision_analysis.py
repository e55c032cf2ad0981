"""Decide a real A/B test: which arm, how sure, and what being wrong would cost."""

from cookie_cats import RESULTS, save

import bayesbandit as bb

report = bb.decide(RESULTS, arm="gate", successes="retained", trials="players")
print("Cookie Cats: players retained after seven days (data: Tactile Entertainment)\n")
print(report)

difference = bb.lift(report.posterior, control="level 30").difference
low, high = -1000 * difference.high[1], -1000 * difference.low[1]
print(f"\nMoving the gate to level 40 would lose {low:.0f} to {high:.0f} of every 1,000 players (95% interval).")
save(bb.plot.decision(report), "decision.png")
