task: pretrain
description: data2vec 2.0 Base on patches of a spectrogram, as EAT trained it on AudioSet
do_normalize: false
num_mel_bins: 128
mel_type: kaldi
mel_window_length: 0 # 25 ms and 10 ms at any sampling rate
mel_hop_length: 0
mel_min_frequency: 20
patch_size: 16
num_class_tokens: 1
layer_norm_eps: 1.0e-6
hidden_dropout: 0
attention_dropout: 0
layerdrop: 0
drop_masked_tokens: true
num_views: 16
mask_type: block
inverse_mask: true
mask_prob: 0.8
mask_length: 5
mask_prob_adjust: 0.07
decoder_layers: 6
decoder_size: 768
decoder_kernel: 3
decoder_dropout: 0
average_top_k_layers: 12
target_norms: [layer]
cls_loss_weight: 192 # EAT's 1 on a sum over 12 clips in 16 views
ema_decay: 0.9998
ema_end_decay: 0.99999
ema_anneal_end_step: 100000
teacher_shares: []
max_steps: 400000
batch_seconds: 480
min_seconds: 0.5
max_seconds: 10.24
learning_rate: 5.0e-4
warmup_steps: 0.133333 # 53,333 steps
adam_beta2: 0.95
weight_decay: 0.05
max_grad_norm: 4
