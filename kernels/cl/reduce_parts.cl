// Reduces the rows that the work-items of each part have written to one row, so that only those cross a GPU's
// bus. It takes the rows in order, and treats NaN and overflow as common/src/fold.rs does.
//
// The agent defines VALUE and WIDE as the types of a row's numbers before and after, and COMBINE(a, b).

#ifdef DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define SUM(a, b) ((a) + (b))
#define WRAPPING_SUM(a, b) ((WIDE)((ulong)(a) + (ulong)(b)))
#define LEAST(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
#define GREATEST(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))

// For each part, 64 work-items share out its columns.
__kernel void reduce_parts(__global const VALUE *rows, __global WIDE *totals, uint parts, uint items,
                           uint columns) {
    size_t part = get_global_id(1);
    if (part >= parts) return;
    rows += part * items * columns;
    for (size_t column = get_global_id(0); column < columns; column += get_global_size(0)) {
        WIDE total = rows[column];
        for (uint item = 1; item < items; item++) {
            WIDE value = rows[item * columns + column];
            total = COMBINE(total, value);
        }
        totals[part * columns + column] = total;
    }
}
