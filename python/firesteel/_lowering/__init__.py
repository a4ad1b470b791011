"""From a tape to graphs of primitives, and the PyTorch calls between them."""
