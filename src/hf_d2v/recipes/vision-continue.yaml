task: pretrain
modality: vision
description: more pretraining for any image encoder, given with --model
keep_objective: true
attention_dropout: 0
ema_decay: 0.9998
ema_end_decay: 0.99999
ema_anneal_end_step: 20000
max_steps: 20000
head_only_steps: 0.1
batch_size: 256
min_crop_area: 0.2
learning_rate: 1.0e-4
warmup_steps: 0.1
adam_beta2: 0.95
weight_decay: 0.05
max_grad_norm: 3
collapse_check_after: 500
