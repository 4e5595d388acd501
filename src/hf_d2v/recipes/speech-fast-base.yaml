extends: speech-v2-base
description: Base with the input, views and convolutions that won at a small size; not yet trained at this one
num_mel_bins: 80
conv_dim: [768]
conv_kernel: [8]
conv_stride: [4] # 40 ms frames
num_conv_pos_embeddings: 4
conv_pos_kernel_size: 5
num_conv_pos_embedding_groups: 12
num_views: 4
decoder_layers: 2
decoder_kernel: 11
speed_perturbation: 0.1
max_grad_norm: 5
