# Pretraining with student, teacher and optimizer sharded over the GPUs, block by block: the same as --fsdp.
#   accelerate launch --config_file examples/accelerate/fsdp.yaml --num_processes 8 -m hf_d2v pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_cpu_ram_efficient_loading: false
num_machines: 1
num_processes: 8
mixed_precision: "no"
