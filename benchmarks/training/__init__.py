"""The sections that measure a training step: the forward pass, the loss and the backward pass."""
