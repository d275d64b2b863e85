"""Serving a trained net: the Predictor, its sessions, and generating text."""
