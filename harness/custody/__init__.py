"""An earlier home of `harness.state`, kept for programs that import `State` from here."""
