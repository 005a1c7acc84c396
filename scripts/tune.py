"""Runs `raytune-reg tune` from a checkout."""

import sys

from raytune_reg.cli import app

if __name__ == "__main__":
    app(["tune", *sys.argv[1:]], prog_name="raytune-reg")
