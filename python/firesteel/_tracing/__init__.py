"""From Dynamo's graph to a tape of ATen calls."""
