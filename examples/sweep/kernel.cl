// The SIR model, by the midpoint rule. The table is read as doubles, since that is what `row` is.
void iteration(ulong i, __global double *out, __global const double *row) {
    double recovery = 1.0 / (row[1] * STEPS_A_DAY), contact = row[0] * recovery;
    double susceptible = 1.0 - FIRST_INFECTED, infected = FIRST_INFECTED;
    for (int step = 1; step <= DAYS * STEPS_A_DAY; step++) {
        double caught = contact * susceptible * infected;
        double midway = infected + 0.5 * (caught - recovery * infected);
        caught = contact * (susceptible - 0.5 * caught) * midway;
        susceptible -= caught;
        infected += caught - recovery * midway;
        if (infected > out[0]) {
            out[0] = infected;
            out[1] = (double)step / STEPS_A_DAY;
        }
    }
    out[2] = 1.0 - susceptible;
}
