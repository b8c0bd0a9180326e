"""The model gateway: an outside agent's only way to its provider, with the key kept outside."""
