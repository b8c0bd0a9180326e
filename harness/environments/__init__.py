"""What a project needs around its code: its interpreters, its tools and its installed packages."""
