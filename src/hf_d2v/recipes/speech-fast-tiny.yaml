extends: speech-v2-tiny
description: the shortest way to good speech features on a laptop
num_hidden_layers: 3
num_conv_pos_embeddings: 4
conv_pos_kernel_size: 5
num_conv_pos_embedding_groups: 3
num_views: 4
decoder_layers: 1
decoder_kernel: 11
ema_anneal_end_step: 1000
max_steps: 5000
batch_seconds: 16
learning_rate: 2.0e-3
weight_decay: 0.2
