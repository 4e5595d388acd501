extends: ctc-10m
description: CTC for a Base encoder and 100 hours of transcripts
mask_feature_prob: 0.5
max_steps: 80000
head_only_steps: 0
learning_rate: 3.0e-5
