"""The `hf-d2v` command. It is apart from `hf_d2v` so that `--help` need not import transformers."""
