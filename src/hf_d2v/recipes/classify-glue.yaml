task: finetune
modality: text
description: GLUE's settings for a Base encoder, for texts, pairs and regression
architecture: text-v1-base
hidden_dropout: 0.1
attention_dropout: 0.1
layerdrop: 0
num_train_epochs: 10
batch_size: 32
learning_rate: 2.0e-5
lr_scheduler_type: linear
warmup_steps: 0.06
adam_epsilon: 1.0e-6
weight_decay: 0.1
eval_strategy: epoch
