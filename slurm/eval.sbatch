#!/bin/bash
# A whole evaluation with no launcher:  sbatch --array=0-7 slurm/eval.sbatch MANIFEST [--set …]
# Ask for tp_size × dp_size GPUs a task with --gres. LIGHTEVAL_BATCH names the program; the default
# is .venv/bin/lighteval-batch in the folder that you submit from, else the one on PATH.
#SBATCH --job-name=lighteval-batch
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --signal=USR2@90
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%A_%a.log

PATH=$SLURM_SUBMIT_DIR/.venv/bin:$PATH
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
    "${LIGHTEVAL_BATCH:-lighteval-batch}" slurm-task "$@"
code=$?
# Not SLURM_JOB_ID alone, which for one of the tasks names the whole array.
task=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# 75: the task was warned of its time limit, and has saved its answers. 76: the work is complete.
if [ $code = 75 ]; then scontrol requeue "$task"; fi
if [ $code != 76 ]; then exit $code; fi
scancel --state=PENDING "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}" || true
