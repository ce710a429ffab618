import sys

from superfactor.cli import run_program

sys.exit(run_program())
