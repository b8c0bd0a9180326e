"""Programs on the far side of a boundary. They import nothing from `harness`."""
