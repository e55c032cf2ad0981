"""What if that test had been run as a bandit? Thompson sampling against the Gittins index and the even split."""

from cookie_cats import RESULTS, save

import bayesbandit as bb

report = bb.compare(RESULTS, arm="gate", successes="retained", trials="players")
print(report)
save(bb.plot.comparison(report), "thompson_against_gittins.png")
