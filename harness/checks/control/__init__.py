"""The control: a check run again with wrong expectations, which honest work must fail."""
