"""What happened: the log of events, and its ways out to those who listen."""
