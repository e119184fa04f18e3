"""Plan, work and merge, and the files through which they talk."""
