"""Reading, copying and removing trees that a worker may have shaped."""
