"""The kernel protocol in Triton. This file and `detect` import neither torch nor Triton."""
