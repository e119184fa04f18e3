"""The first stage: turns a manifest into requests, and finds every mistake that needs no GPU."""
