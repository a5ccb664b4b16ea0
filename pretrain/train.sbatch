#!/bin/bash
# Train on several GPUs and nodes, and queue again until the run is finished:
#   sbatch pretrain/train.sbatch pretrain --config pretrain/paper.yaml --data STORE --out DIR
#   sbatch pretrain/train.sbatch finetune --task direction --data STORE --out DIR
#SBATCH --job-name=neptune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) WORLD_SIZE=$SLURM_NTASKS

# One task for each GPU and no launcher in between, so that Slurm's warning reaches the training processes.
# srun does not inherit --cpus-per-task, and the loader processes need those cores.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec python -m neptune "$@"' neptune "$@"
status=$?
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
