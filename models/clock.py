"""Times are Unix seconds throughout."""

# The year 2200: today in milliseconds is past it, and a date forecast from it cannot overflow.
LAST_TIME_S = 7_258_118_400
