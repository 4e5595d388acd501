"""Which part and which channel of its recording each row of a table means."""
