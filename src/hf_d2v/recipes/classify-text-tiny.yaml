extends: classify-glue
description: text classes or scores for text-v2-tiny, in minutes on a laptop
architecture: text-v2-tiny
tokenizer_name: null
attention_dropout: 0
max_steps: 3000
batch_size: 64
learning_rate: 5.0e-4
max_grad_norm: 1
eval_strategy: steps
