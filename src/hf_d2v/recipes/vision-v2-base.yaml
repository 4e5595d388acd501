task: pretrain
modality: vision
description: data2vec 2.0 ViT-B, as released
norm_first: false
layer_scale_init_value: null
absolute_positions: sinusoid
use_shared_relative_position_bias: false
attention_dropout: 0
drop_path_rate: 0
drop_masked_tokens: true
num_views: 16
mask_type: block
inverse_mask: true
mask_prob: 0.8
mask_length: 3
mask_prob_adjust: 0.07
decoder_layers: 6
decoder_size: 768
decoder_kernel: 3
decoder_dropout: 0
average_top_k_layers: 10 # all but fairseq's 2 prenet blocks
target_layer_norms: [instance]
target_norms: [layer]
loss_beta: 0
loss_scale: null
cls_loss_weight: 2.56 # fairseq's 0.01 on a sum over 16 images in 16 views
ema_end_decay: 0.99999
ema_anneal_end_step: 100000
teacher_shares: []
max_steps: 375300
batch_size: 256
min_crop_area: 0.2
learning_rate: 1.0e-3
warmup_steps: 0.133333 # 50,040 steps
adam_beta2: 0.95
weight_decay: 0.05
max_grad_norm: 4
