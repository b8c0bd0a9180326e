"""Making the tree that a worker starts from. Begin at prepare.py."""
