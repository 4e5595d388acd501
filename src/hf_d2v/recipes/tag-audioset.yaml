task: finetune
head: classifier
description: sound tags for a Base encoder, with the paper's AudioSet settings
architecture: sound-v1-base
problem_type: multi_label_classification
num_labels: 527
pooling: linear_softmax
hidden_dropout: 0.1
attention_dropout: 0.2
activation_dropout: 0.1
layerdrop: 0.1
feature_grad_mult: 1
mask_time_prob: 0.45
mask_time_length: 4
max_steps: 13000
batch_seconds: 1280
max_seconds: 10.24
mixup_prob: 0.7
learning_rate: 3.0e-5
head_learning_rate: 2.0e-4
warmup_steps: 0.167
adam_epsilon: 5.0e-11 # fairseq's 1e-8, for a loss that is a mean over all classes and so about 200 times smaller
