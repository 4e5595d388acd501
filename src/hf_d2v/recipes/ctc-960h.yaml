extends: ctc-100h
description: CTC for a Base encoder and 960 hours of transcripts
mask_time_prob: 0.5
mask_feature_prob: 0.1
max_steps: 320000
learning_rate: 1.0e-4
