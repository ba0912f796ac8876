"""What is predicted: one folder per subject, with no HTTP and no store."""
