"""The names that the command line offers, apart from the code so that it starts quickly."""

FLEETS = ("mixed", "field", "water-meters", "events", "quasi-periodic")
NETWORKS = ("rnn", "lstm", "gru", "tcn")
LEARNERS = ("tree", *NETWORKS)
