"""All that runs as root below the harness, up to the drop to a leased uid.

Read it in this order: launcher, init, view, payload, drop. For images, add users and image_tool.
"""
