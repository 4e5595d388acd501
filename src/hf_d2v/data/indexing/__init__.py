"""From rows to a `Corpus`: the size and the checksum of every example."""
