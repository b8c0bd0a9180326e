"""Hidden checks: their clones, their kinds and their verdicts."""
