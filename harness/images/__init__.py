"""Container images: getting one into the cache, and making it the root of a run's sandboxes."""
