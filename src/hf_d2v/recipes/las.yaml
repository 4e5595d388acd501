extends: ctc-deepspeech2
head: seq2seq
description: the Listen, Attend and Spell baseline, with a three-layer pyramidal listener, at a size for a laptop
pyramid: true
conv_dim: [8]
conv_kernel: [3]
conv_stride: [1]
ctc_weight: 0
max_steps: 3800
