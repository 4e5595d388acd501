extends: classify-audio-tiny
description: sound tags for sound-v2-tiny, in minutes on a laptop
problem_type: multi_label_classification
pooling: linear_softmax
mask_time_prob: 0 # a mask may hide all there is of a tag
mask_feature_prob: 0
max_steps: 4000
speed_perturbation: 0.25
mixup_prob: 1
learning_rate: 2.0e-3
