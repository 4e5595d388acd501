task: finetune
description: CTC for a Base encoder and 10 minutes of transcripts
hidden_dropout: 0
attention_dropout: 0
activation_dropout: 0.1
layerdrop: 0.1
feature_grad_mult: 1
mask_time_prob: 0.65
mask_time_length: 10
mask_feature_prob: 0.25
mask_feature_length: 64
max_steps: 13000
head_only_steps: 0.76923 # 10,000 steps
batch_seconds: 1600
max_seconds: 40
learning_rate: 5.0e-5
lr_scheduler_type: tri_stage
warmup_steps: 0.1
hold_steps: 0.4
final_lr_ratio: 0.05
