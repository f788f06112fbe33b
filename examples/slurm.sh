#!/bin/bash
# sbatch examples/slurm.sh, from a folder that all nodes share.
#SBATCH --nodes=3
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

export CORUN_HOME=$PWD/corun-home
exec corun run examples/numbers.toml --requeue
