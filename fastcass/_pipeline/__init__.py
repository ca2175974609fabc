"""An epoch, from pages to batches: windows, row stages, readers, ranks and state."""
