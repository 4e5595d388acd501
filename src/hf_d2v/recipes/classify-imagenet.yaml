task: finetune
modality: vision
description: ImageNet's settings for a 2.0 Base encoder; the manual has the flags for the others
architecture: vision-v2-base
attention_dropout: 0
drop_path_rate: 0.1
num_train_epochs: 100
batch_size: 512
rand_augment: 9
random_erasing: 0.25
mixup_prob: 0.9
mixup_alpha: 0.7
label_smoothing_factor: 0.1
learning_rate: 1.0e-3
layer_decay: 0.65
warmup_steps: 0.064 # 16,000 steps on ImageNet
adam_beta2: 0.95
weight_decay: 0.05
