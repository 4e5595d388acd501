task: pretrain
description: data2vec 1.0 Base, as the paper trained it on LibriSpeech
# The model is the config's default.
max_steps: 400000
batch_seconds: 3800
min_seconds: 2
learning_rate: 5.0e-4
lr_scheduler_type: tri_stage # the paper decays linearly; its code, exponentially
warmup_steps: 0.03
hold_steps: 0.9
final_lr_ratio: 0.01
adam_epsilon: 1.0e-6
weight_decay: 0.01
