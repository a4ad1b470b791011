"""The pipeline from one of Dynamo's graphs to the function that Dynamo calls."""
