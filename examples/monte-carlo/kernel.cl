// One path of the share's price. Its random numbers depend on the seed and on i alone.
void iteration(ulong i, __global float *out) {
    ig_random random = ig_random_for(i);
    float step = 1.0f / DATES, drift = (RATE - 0.5f * VOLATILITY * VOLATILITY) * step;
    float price = SPOT, average = 0.0f;
    for (int date = 0; date < DATES; date++) {
        price *= exp(drift + VOLATILITY * sqrt(step) * ig_normal(&random));
        average += price / DATES;
    }
    float payoff = exp(-RATE) * fmax(average - STRIKE, 0.0f);
    out[0] = payoff;
    out[1] = payoff * payoff;
}
