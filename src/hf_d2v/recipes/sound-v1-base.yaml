extends: speech-v1-base
description: data2vec 1.0 Base, as the paper trained it on AudioSet
deepnorm: true
average_top_k_layers: 12
target_norms: [layer]
teacher_shares: [frontend]
max_steps: 200000
batch_seconds: 5670
max_seconds: 10
lr_scheduler_type: cosine
warmup_steps: 0.05 # 10,000 steps
hold_steps: 0
final_lr_ratio: 0
