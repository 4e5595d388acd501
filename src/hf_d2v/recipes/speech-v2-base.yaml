task: pretrain
description: data2vec 2.0 Base, as released
use_alibi: true
drop_masked_tokens: true
num_views: 8
mask_type: block
mask_prob: 0.5
mask_length: 5
mask_prob_adjust: 0.05
decoder_layers: 4
ema_end_decay: 0.99999
ema_anneal_end_step: 75000
teacher_shares: [frontend]
max_steps: 400000
batch_seconds: 500
min_seconds: 2
learning_rate: 7.5e-4
warmup_steps: 0.02 # 8,000 steps
adam_epsilon: 1.0e-6
weight_decay: 0.01
