"""Running a saved model over recordings, images and texts."""
