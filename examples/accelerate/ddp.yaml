# A copy of the model on each GPU of one machine. hf-d2v chooses the precision itself.
#   accelerate launch --config_file examples/accelerate/ddp.yaml --num_processes 8 -m hf_d2v pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
gpu_ids: all
mixed_precision: "no"
