"""Values and errors that every other folder shares. Nothing here imports PyTorch."""
