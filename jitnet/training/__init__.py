"""The trainer and what it works with: optimizers, schedules, callbacks and batches."""
