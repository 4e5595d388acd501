extends: vision-v2-base
description: data2vec 2.0 ViT-L, as released
hidden_size: 1024
num_hidden_layers: 24
num_attention_heads: 16
intermediate_size: 4096
mask_prob: 0.75
mask_prob_adjust: 0.1
decoder_layers: 3
decoder_size: 1024
decoder_kernel: 5
average_top_k_layers: 18
cls_loss_weight: 1.28
ema_anneal_end_step: 150000
batch_size: 128
learning_rate: 4.0e-4
