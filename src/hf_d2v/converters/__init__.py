"""Other projects' models as ours, and ours as theirs. Start at `interface.py`; `registry.py` lists what converts."""
