"""Record or monitor a MindSpore run, and compare it with its PyTorch original."""
