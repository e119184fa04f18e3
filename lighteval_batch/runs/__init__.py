"""What the three stages share: a run's folder and the files through which they talk."""
