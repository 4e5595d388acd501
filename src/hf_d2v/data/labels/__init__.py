"""From labels as people write them to the targets of a head."""
