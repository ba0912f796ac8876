"""A little traffic for every subject."""


def use_every_subject(service, tick):
    pass
