import sys

from bayesbandit.cli import run_process

sys.exit(run_process())
