"""Text, as a modality."""
