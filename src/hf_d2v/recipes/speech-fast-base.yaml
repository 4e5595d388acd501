extends: speech-v2-base
