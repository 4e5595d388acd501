extends: ctc-10m
description: CTC for a Base encoder and 1 hour of transcripts
