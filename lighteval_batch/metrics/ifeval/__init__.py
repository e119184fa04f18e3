"""IFEval: whether an answer obeys instructions that a program can verify. Zhou et al. 2023."""
