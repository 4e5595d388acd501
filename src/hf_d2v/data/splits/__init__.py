"""Keeps training, validation and test data apart."""
