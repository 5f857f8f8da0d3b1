// Adaptive Simpson: an interval whose halves disagree with the whole is split in two.
double f(double x) { return sin(1 / x); }

double simpson(double a, double b) { return (b - a) / 6 * (f(a) + 4 * f((a + b) / 2) + f(b)); }

void iteration(const double *task, double *out, ig_brood *brood) {
    double a = task[0], b = task[1], middle = (a + b) / 2;
    double halves = simpson(a, middle) + simpson(middle, b), error = halves - simpson(a, b);
    if (fabs(error) <= 15 * TOLERANCE * (b - a)) {
        out[0] = halves + error / 15;
        out[1] = 1;
        return;
    }
    double left[2] = {a, middle}, right[2] = {middle, b};
    ig_spawn(brood, left);
    ig_spawn(brood, right);
}
