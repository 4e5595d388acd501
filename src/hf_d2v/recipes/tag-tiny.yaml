extends: classify-audio-tiny
description: sound tags for sound-v2-tiny, in minutes on a laptop
problem_type: multi_label_classification
pooling: linear_softmax
