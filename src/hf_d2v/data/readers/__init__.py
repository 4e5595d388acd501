"""From whatever a user names as data to its rows. No recording or image is opened here."""
