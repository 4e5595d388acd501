"""Images, as a modality."""
