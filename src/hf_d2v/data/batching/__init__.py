"""From a `Corpus` to the padded batches of every step."""
