"""The Python side of `tilex measure`, which embeds these files and runs `worker.main`."""
