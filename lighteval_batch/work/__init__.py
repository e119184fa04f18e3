"""The second stage: answers the requests that the cache lacks."""
