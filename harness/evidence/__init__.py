"""What a run leaves behind for people: the journal, the receipt, the patch."""
