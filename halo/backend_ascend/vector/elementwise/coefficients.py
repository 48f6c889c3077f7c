"""Written by tools/fit_polynomials.py. The constant term of each polynomial comes first."""

# The ends of the ranges that were fitted.
SERIES_LIMIT = 0.125
TANH_LIMIT = 0.0625
ERF_LIMIT = 4.25

# expm1(x) / x, in x
EXPM1 = (1, 0.500000298, 0.166774556, 0.041659236)
# 2 sinh(x) / x, in x * x
EXP_DIFFERENCE = (2, 0.333549112)
# tanh(x) / x, in x * x
TANH = (1, -0.332902372)
# sin(x) / x, in x * x
SIN = (1, -0.166666582, 0.00833304599, -0.000198080103, 2.60210049e-06)
# erf(x) / sqrt(1 - erf(x) ** 2) / x, in x * x
ERF = (1.12838054, 0.34216556, 0.0807847306, 0.012034283, 0.00187351857, -3.40169718e-05, 3.57342651e-05)
# log(erfc(x)) / x, in x
LOG_ERFC = (
    -1.12848711,
    -0.635674357,
    -0.105652504,
    0.0235013925,
    -0.00361920753,
    0.000336601341,
    -1.40557659e-05,
)
# The same, for a result of 16 bits
LOG_ERFC_16 = (-1.12537706, -0.647954166, -0.0896804333, 0.0141792297, -0.000987444888)

# These add up to pi. All but the last have 8 bits.
PI_PARTS = (3.140625, 0.000968933105, -1.28149986e-06, 1.97906047e-09, 5.12668814e-12)
# The first 192 bits of 2 ** -23 / (2 pi).
TURN_DIGITS = (0x00000051, 0x7CC1B727, 0x220A94FE, 0x13ABE8FA, 0x9A6EE06D, 0xB14ACC9E)
