extends: speech-v2-tiny
