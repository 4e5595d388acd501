extends: ctc-10m
description: CTC for a Base encoder and 10 hours of transcripts
layerdrop: 0.05
mask_feature_prob: 0.5
max_steps: 20000
head_only_steps: 0.5 # 10,000 steps
