"""The devices subject: uplinks and webhooks in; profiles, next uplinks and load out."""
