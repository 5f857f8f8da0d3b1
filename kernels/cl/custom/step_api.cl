// The types and macros that a stepped job's kernel can use. This goes before the owner's source.

// A cell's column and row, and the number of the current step, from 0.
typedef struct {
    uint x, y, step;
} ig_cell;

// The values of the cell that is `dx` columns and `dy` rows from `in`, each from -1 to 1.
#define IG_NEIGHBOUR(in, dx, dy) ((in) + ((dy) * IG_SIDE + (dx)) * (int)(IG_CELL_BYTES / sizeof *(in)))
