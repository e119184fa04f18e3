"""One HTML file of scores, samples and costs, made from finished outputs alone."""
