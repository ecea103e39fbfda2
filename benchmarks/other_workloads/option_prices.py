"""Black-Scholes prices in f64: logarithms, exponentials and a tanh."""

import numpy as np


def build(ti):
    count = 200_001
    spot, strike, years, price = (ti.field(ti.f64, count) for _ in range(4))
    for field, values in zip((spot, strike, years), np.random.default_rng(0).random((3, count)), strict=True):
        field.from_numpy(0.5 + values)

    @ti.func
    def normal_cdf(x):
        return 0.5 + 0.5 * ti.tanh(0.7978845608 * (x + 0.044715 * x**3))

    @ti.kernel
    def evaluate(rate: ti.f64, volatility: ti.f64):
        for i in spot:
            spread = volatility * ti.sqrt(years[i])
            d = (ti.log(spot[i] / strike[i]) + rate * years[i]) / spread + spread / 2
            price[i] = spot[i] * normal_cdf(d) - strike[i] * ti.exp(-rate * years[i]) * normal_cdf(d - spread)

    return lambda: evaluate(0.03, 0.4), price.to_numpy
