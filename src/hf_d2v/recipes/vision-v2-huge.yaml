extends: vision-v2-large
description: data2vec 2.0 ViT-H/14, as released
patch_size: 14
hidden_size: 1280
num_hidden_layers: 32
intermediate_size: 5120
average_top_k_layers: 24
ema_end_decay: 1
ema_anneal_end_step: 300000
max_steps: 500000
batch_size: 256
warmup_steps: 0.10008 # 50,040 steps
