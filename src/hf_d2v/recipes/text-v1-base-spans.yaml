extends: text-v1-base
description: the 1.0 paper's variant that masks spans of 4 tokens
mask_prob: 0.35
mask_length: 4
random_token_prob: 0
leave_unmasked_prob: 0
