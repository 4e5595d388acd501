extends: ctc-tiny
head: seq2seq
description: an attention decoder with a joint CTC loss for speech-v2-tiny; the manual has the flags for a Base encoder
ctc_weight: 0.3
max_steps: 3300
