extends: speech-v1-base
description: data2vec 1.0 Large; derived, since no such recipe was released
# Base's objective at Large's size. Length, rate, clipping and layer drop are those of 2.0 Large, and the targets
# are the same top two thirds of the layers.
hidden_size: 1024
num_hidden_layers: 24
num_attention_heads: 16
intermediate_size: 4096
layerdrop: 0
average_top_k_layers: 16
max_steps: 600000
learning_rate: 4.0e-4
max_grad_norm: 1
