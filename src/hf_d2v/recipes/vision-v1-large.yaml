extends: vision-v1-base
description: data2vec 1.0 ViT-L, the first of its two stages
hidden_size: 1024
num_hidden_layers: 24
num_attention_heads: 16
intermediate_size: 4096
layer_scale_init_value: 1.0e-5
attention_dropout: 0.15
loss_scale: 0.0009765625 # a mean over channels
batch_size: 8192
learning_rate: 1.0e-3
warmup_steps: 0.1
final_lr_ratio: 0.01
