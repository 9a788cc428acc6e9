"""What a job leaves in the store for those who watch it: its log and its status."""
