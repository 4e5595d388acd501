#!/usr/bin/env bash
# Pretrains on several nodes, and goes on after pre-emption or the time limit. DATA and DIR must be on a shared disk.
#   sbatch examples/pretrain.slurm speech-v2-large --data DATA --output_dir DIR --fsdp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -u
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240 # seconds that torchrun leaves for the last checkpoint
# If host names do not resolve to the cluster's network, set GLOO_SOCKET_IFNAME as well as NCCL_SOCKET_IFNAME.

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc_per_node "${PROCESSES_PER_NODE:-gpu}" \
    --rdzv_backend c10d --rdzv_id "$SLURM_JOB_ID" --rdzv_endpoint "$head_node:${PORT:-29500}" -m hf_d2v pretrain "$@" &
step=$!

# Five minutes before the limit, SIGTERM makes the run save and exit. The job then joins the queue again.
trap 'scancel --signal=TERM "$SLURM_JOB_ID.0"; wait "$step"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$step"
