task: pretrain
modality: text
description: data2vec 1.0 Base, as the paper trained it on books and Wikipedia
# The model is the config's default, with BERT's masking.
max_steps: 1000000
batch_size: 256
learning_rate: 2.0e-4
lr_scheduler_type: tri_stage
warmup_steps: 0.05
hold_steps: 0.8
final_lr_ratio: 0.01
adam_epsilon: 1.0e-6
weight_decay: 0.01
max_grad_norm: 5
