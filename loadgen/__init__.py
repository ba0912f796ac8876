"""The load generator. It knows the service only by HTTP."""
