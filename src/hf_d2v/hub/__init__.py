"""Models on their way in and out: opening, saving with a card, and publishing."""
