"""What a run holds and must give back: uids, ownership, processes, folders."""
