task: pretrain
modality: vision
description: data2vec 1.0 ViT-B, as the paper trained it on ImageNet
# The model is the config's default.
num_train_epochs: 800
batch_size: 2048
color_jitter: 0.4
learning_rate: 2.0e-3
warmup_steps: 0.05 # 40 epochs
final_lr_ratio: 0.005
adam_beta2: 0.999
weight_decay: 0.05
max_grad_norm: 3
