"""Transcripts and texts: their rules, vocabularies and packing."""
