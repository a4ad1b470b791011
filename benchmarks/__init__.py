"""Firesteel beside its peers: `make bench` for speed, `make zoo` for breadth."""
