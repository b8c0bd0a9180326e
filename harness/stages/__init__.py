"""The stages of one run, which harness.run puts in order."""
