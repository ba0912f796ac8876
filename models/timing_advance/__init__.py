"""Timing advance: which TA a UE should use now (sTAP), and whether its old one is good (sTAV)."""
