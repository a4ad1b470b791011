"""firesteel.compile: records one run of the Python, and guards all that it could read."""
