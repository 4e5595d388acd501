extends: speech-v2-base
description: data2vec 2.0 Large, as released
hidden_size: 1024
num_hidden_layers: 24 # fairseq's 8 prenet and 16 main blocks
num_attention_heads: 16
intermediate_size: 4096
layerdrop: 0
num_views: 12
mask_prob: 0.55
mask_prob_adjust: 0.1
decoder_size: 768
average_top_k_layers: 16
ema_decay: 0.9997
ema_end_decay: 1
ema_anneal_end_step: 300000
max_steps: 600000
batch_seconds: 960
learning_rate: 4.0e-4
warmup_steps: 0.016667 # 10,000 steps
max_grad_norm: 1
