"""Gradients, by our own derivatives or by AOTAutograd's."""
