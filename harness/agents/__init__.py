"""Whatever does the work: scripts, models and outside agents. Knows nothing of uids."""
