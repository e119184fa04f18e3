"""Files on a disk, on fsspec storage and on the Hugging Face Hub."""
