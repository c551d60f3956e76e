"""Records PyTorch operators through a dispatch mode that stays on."""
