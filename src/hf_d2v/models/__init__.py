"""The networks. They import only torch, transformers and each other, so they can ship inside a Hub repository."""
