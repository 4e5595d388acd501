extends: ctc-tiny
description: the DeepSpeech2 baseline (a CNN, bidirectional LSTMs and CTC), at a size for a laptop
architecture: null
encoder_type: crnn
num_mel_bins: 64
conv_dim: [16, 16]
conv_kernel: [5, 5]
conv_stride: [2, 2]
hidden_size: 192
num_hidden_layers: 3
mask_time_prob: 0.3
mask_time_length: 8
mask_feature_prob: 0.15
mask_feature_length: 8
max_steps: 11000
