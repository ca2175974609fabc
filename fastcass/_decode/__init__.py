"""From the bytes of pages to batches. Nothing else calls the extension."""
