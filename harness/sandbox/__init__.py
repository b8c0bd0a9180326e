"""What a sandbox sees, and the root side of each helper."""
