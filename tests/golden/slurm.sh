#!/bin/bash

# Parameters
#SBATCH --array=0-7%4
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:h100:4
#SBATCH --job-name=lighteval-b46a91ff1a002a47
#SBATCH --mem=128G
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=/shared/evals/logs/%A_%a.log
#SBATCH --partition=gpu
#SBATCH --requeue
#SBATCH --signal=USR2@90
#SBATCH --time=150

# setup
export HF_HUB_OFFLINE=1

# command
export SUBMITIT_EXECUTOR=slurm
srun --cpus-per-task=16 /shared/evals/venv/bin/python -P -m lighteval_batch slurm-task /shared/evals/out/runs/RUN_ID_0/attempts/DATE --digest=DIGEST --offset=0 --shards=8


# teardown
code=$?
task=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
if [ $code = 75 ]; then scontrol requeue "$task"; fi
if [ $code != 76 ]; then exit $code; fi
scancel --state=PENDING --user="$SLURM_JOB_UID" --name="$SLURM_JOB_NAME" || true

#!/bin/bash

# Parameters
#SBATCH --dependency=afterany:JOB_1
#SBATCH --job-name=lighteval-b46a91ff1a002a47-merge
#SBATCH --mem=8G
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=/shared/evals/logs/%j.log
#SBATCH --partition=cpu
#SBATCH --signal=B:CONT@0
#SBATCH --time=30

# setup
export HF_HUB_OFFLINE=1

# command
export SUBMITIT_EXECUTOR=slurm
srun /shared/evals/venv/bin/python -P -m lighteval_batch merge /shared/evals/out/runs/RUN_ID_0/attempts/DATE --digest=DIGEST

