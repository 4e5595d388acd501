task: pretrain
modality: text
description: more pretraining for any text encoder, given with --model
keep_objective: true
ema_decay: 0.9995
ema_end_decay: 0.9999
ema_anneal_end_step: 20000
max_steps: 20000
head_only_steps: 0.1
batch_size: 64
learning_rate: 5.0e-5
warmup_steps: 0.1
adam_epsilon: 1.0e-6
weight_decay: 0.01
max_grad_norm: 1
collapse_check_after: 500
