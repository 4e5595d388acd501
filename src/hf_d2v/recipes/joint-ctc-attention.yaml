extends: ctc-tiny
head: seq2seq
description: an attention decoder with a joint CTC loss for speech-v2-tiny; the manual has the flags for a Base encoder
speller_size: 192
max_steps: 3300
