// What an owner's stepped kernel is given. It goes before their source.

// Where and when a cell is: its column and row, and the number of the step that is being taken, from 0.
typedef struct {
    uint x, y, step;
} ig_cell;

// The values of the cell that is `dx` columns and `dy` rows from `in`, each from -1 to 1.
#define IG_NEIGHBOUR(in, dx, dy) ((in) + ((dy) * IG_SIDE + (dx)) * (int)(IG_CELL_BYTES / sizeof *(in)))
