"""What is particular to Transformers: its `generate`, its attention, and its files. It needs Transformers 5."""
