"""Holds MindSpore's calls against PyTorch. MindSpore is imported only to run one again."""
