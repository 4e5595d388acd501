extends: classify-imagenet
description: image classes for vision-v2-tiny, in minutes on a laptop
architecture: vision-v2-tiny
max_steps: 2000
batch_size: 64
min_crop_area: 0.5
eval_crop_ratio: 1
mixup_prob: 0.5
layer_decay: 1
warmup_steps: 0.1
max_grad_norm: 1
