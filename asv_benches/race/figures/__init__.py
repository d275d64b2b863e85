"""Measurements other than the races. Each module's `report` takes one and prints it."""
