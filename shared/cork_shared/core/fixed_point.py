"""Q16 fixed-point arithmetic: every feature is an integer multiple of 1/65536 of its unit."""

FRACTION_BITS = 16
ONE = 1 << FRACTION_BITS


def isqrt(value: int) -> int:
    """Return the floor of the square root. MicroPython has no `math.isqrt`."""
    if value <= 0:
        return 0
    estimate = 1 << (len(hex(value)) * 2 - 4)
    while True:
        next_estimate = (estimate + value // estimate) >> 1
        if next_estimate >= estimate:
            return estimate
        estimate = next_estimate


def divide_rounded(numerator: int, denominator: int) -> int:
    """Return the nearest integer, with ties rounded up, for a positive `denominator`."""
    return (2 * numerator + denominator) // (2 * denominator)


def format_decimal(value: int, decimals: int = 1) -> str:
    """Return the non-negative Q16 `value` as text with `decimals` digits after the point."""
    integer_part, fraction = divmod(divide_rounded(value * 10**decimals, ONE), 10**decimals)
    return f"{integer_part}.{str(10**decimals + fraction)[1:]}" if decimals else str(integer_part)


def fixed_sqrt(value: int) -> int:
    """Return the Q16 square root of the Q16 `value`."""
    return isqrt(value << FRACTION_BITS)


def exp_negative(value: int) -> int:
    """Return exp(-value) in Q16 for a Q16 `value` >= 0, as (1 + value/1024) ** -1024."""
    # The reciprocal of 1 + value/1024 in Q30, which ten squarings raise to the power 1024.
    power = (1 << 56) // ((1 << 26) + value)
    for _ in range(10):
        power = (power * power) >> 30
    return power >> (30 - FRACTION_BITS)


def logistic(value: int) -> int:
    """Return 1 / (1 + exp(-value)) in Q16 for the Q16 `value`."""
    upper = ONE * ONE // (ONE + exp_negative(abs(value)))
    return upper if value >= 0 else ONE - upper


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(high, value))
