task: pretrain
modality: text
description: data2vec 2.0 Base, as released
drop_masked_tokens: true
num_views: 8
mask_type: block # of single tokens, so each view keeps a uniform choice of them
inverse_mask: true
mask_prob: 0.48
decoder_layers: 5
decoder_size: 768
decoder_groups: 1
decoder_kernel: 9
decoder_residual: false
average_top_k_layers: 12
target_layer_norms: [instance]
loss_beta: 0
ema_decay: 0.9999
ema_end_decay: 0.99999
max_steps: 1000000
batch_size: 64
learning_rate: 2.0e-4
warmup_steps: 0.004 # 4,000 steps
adam_epsilon: 1.0e-6
weight_decay: 0.01
max_grad_norm: 1
