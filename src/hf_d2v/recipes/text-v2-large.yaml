extends: text-v2-base
description: data2vec 2.0 Large, as released
hidden_size: 1024
num_hidden_layers: 24
num_attention_heads: 16
intermediate_size: 4096
mask_prob: 0.5
average_top_k_layers: 24
target_layer_norms: [layer]
target_norms: [instance]
max_steps: 600000
learning_rate: 1.0e-4
warmup_steps: 0.006667 # 4,000 steps
