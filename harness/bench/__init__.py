"""Running a suite of tasks: scheduling, resuming, reports and comparisons."""
