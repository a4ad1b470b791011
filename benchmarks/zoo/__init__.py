"""Architectures beyond the ten, each of another family, checked against eager with fallback off.

All are unmodified library classes with random weights. Vision models are their family's small
variant at full depth. Text and sound models are cut to two layers, 256 features and 1,000 tokens.
"""
