"""What a run can learn: each task's data, model, loss and scores. `training/loop.py` runs them all."""
