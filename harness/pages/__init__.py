"""A run as people read it: HTML, terminal and Markdown."""
