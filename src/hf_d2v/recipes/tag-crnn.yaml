extends: classify-audio-tiny
description: the classical baseline for sound tags, a CNN and a bidirectional LSTM on a log-mel spectrogram
architecture: null
problem_type: multi_label_classification
pooling: linear_softmax
encoder_type: crnn
do_normalize: false
num_mel_bins: 64
mel_type: kaldi
mel_window_length: 0
mel_hop_length: 0
mel_min_frequency: 20
conv_dim: [16, 32, 64, 64]
conv_kernel: [5, 3, 3, 3]
conv_stride: [2, 2, 2, 1]
hidden_size: 128
num_hidden_layers: 1
hidden_dropout: 0.1
