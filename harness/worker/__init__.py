"""The worker, from the harness's side: its sandbox, its tools, and the session that drives them."""
