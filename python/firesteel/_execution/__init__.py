"""Calls compiled code on PyTorch's tensors."""
