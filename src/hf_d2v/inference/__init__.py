"""Running a saved model over recordings."""
