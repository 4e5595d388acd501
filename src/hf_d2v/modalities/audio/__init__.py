"""Speech and sound, as a modality."""
