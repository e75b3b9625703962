/* Transposed and broadcast operands are copied tile by tile, so that nests can take their fast path.
 * Nests give the same results without it, so whatever would not pay is left as it is. */
#include "runtime/copy.h"
#include "runtime/walk.h"

#define TILE_BYTES (128 << 10) /* all of a task's copies stay in the L2 cache */
#define MAX_BYTES (4 << 20)
#define RUN_BYTES 128 /* read in one piece from a transposed operand */

static const int64_t ORIGIN[OK_MAX_WALK_AXES];

/* The axis of the walk that an axis of the operand follows, or -1. */
static int followed(const ok_walk *walk, const ok_operand *operand, int axis) {
    if (axis < walk->outer) return axis;
    const int grid_axis = operand->reaches[axis - walk->outer].axis;
    return grid_axis < 0 ? -1 : walk->outer + grid_axis;
}

/* Narrows `part` to what a task touches, and lays out its copy. Returns the copy's number of elements. */
static double narrow(const ok_walk *walk, int n, const int64_t *first, const int64_t *last, ok_region *part,
                     ok_region *copy) {
    const ok_operand *operand = &walk->nest->operands[n];
    ok_whole_region(walk, n, part);
    double elements = 1;
    copy->rank = part->rank;
    for (int axis = part->rank - 1; axis >= 0; axis--) {
        const bool is_last = axis == part->rank - 1;
        const int along = followed(walk, operand, axis);
        int64_t start = 0;
        const bool repeats = part->strides[axis] == 0 && !is_last;
        if (repeats) {
            part->shape[axis] = ok_least(part->shape[axis], 1);
        } else if (along >= 0) {
            const ok_reach reach = axis < walk->outer ? (ok_reach){0} : operand->reaches[axis - walk->outer];
            /* A tile at the origin stands for all tiles, so it is measured before it is clipped. */
            start = first == ORIGIN ? 0 : ok_most(first[along] + reach.before, 0);
            const int64_t stop = last[along] + reach.after - (first == ORIGIN ? reach.before : 0);
            part->shape[axis] = ok_most(ok_least(stop, part->shape[axis]) - start, 0);
        }
        copy->shape[axis] = start;
        copy->strides[axis] = repeats ? 0 : (int64_t)(elements < MAX_BYTES ? elements : 0);
        part->data += start * part->strides[axis] * operand->element_bytes;
        /* Long rows are padded, so that a column does not fall into one cache set. */
        const bool pads = is_last && part->rank > 1 && part->shape[axis] >= 64;
        elements *= (double)(part->shape[axis] + (pads ? 64 / operand->element_bytes : 0));
    }
    return elements;
}

static double tile_bytes(ok_walk *walk, int n) {
    ok_region part, copy;
    const double elements = narrow(walk, n, ORIGIN, walk->tile, &part, &copy);
    return ok_padded(elements * walk->nest->operands[n].element_bytes);
}

static double staged_bytes(ok_walk *walk) {
    double total = 0;
    for (int n = 0; n < walk->nest->operand_count; n++)
        if (walk->staged >> n & 1) total += tile_bytes(walk, n);
    return total;
}

static double tile_points(const ok_walk *walk) {
    double points = 1;
    for (int axis = 0; axis < walk->axes; axis++) points *= (double)walk->tile[axis];
    return points;
}

/* Widens the tile along the axis on which the operand is dense, to use the whole of each cache line. */
static void cover_lines(ok_walk *walk, const ok_operand *operand, const ok_region *region) {
    for (int axis = 0; axis < region->rank - 1; axis++) {
        const int along = followed(walk, operand, axis);
        const int64_t stride = ok_size_of(region->strides[axis]);
        if (along < 0 || stride == 0 || stride >= ok_size_of(region->strides[region->rank - 1])) continue;
        const int64_t wanted = ok_pieces(RUN_BYTES, stride * operand->element_bytes);
        const int64_t length = ok_pieces(wanted, walk->granule[along]) * walk->granule[along];
        walk->tile[along] = ok_most(walk->tile[along], ok_least(length, walk->extent[along]));
    }
}

void ok_plan_staging(ok_walk *walk, double wanted_points) {
    const ok_nest *nest = walk->nest;
    for (int n = 0; n < nest->operand_count; n++) {
        if (!nest->operands[n].wants_unit_stride) continue;
        ok_region region;
        ok_whole_region(walk, n, &region);
        if (region.strides[region.rank - 1] == 1) continue;
        walk->staged |= UINT64_C(1) << n;
        cover_lines(walk, &nest->operands[n], &region);
    }
    if (!walk->staged) return;

    double bytes = staged_bytes(walk);
    for (int axis = walk->axes - 1; axis >= 0; axis--) {
        while (walk->tile[axis] < walk->extent[axis] && tile_points(walk) < wanted_points) {
            const int64_t before = walk->tile[axis];
            walk->tile[axis] = ok_least(2 * before, walk->extent[axis]);
            const double more = staged_bytes(walk);
            if (more > TILE_BYTES && more > bytes) {
                walk->tile[axis] = before;
                break;
            }
            bytes = more;
        }
    }

    /* A gather's table can be far larger than what is read of it. */
    const double affordable = 64 * walk->point_work * tile_points(walk);
    if (bytes > MAX_BYTES || bytes > affordable) walk->staged = 0;
    for (int n = 0; n < nest->operand_count; n++)
        if (walk->staged >> n & 1)
            walk->thread_scratch += (double)(walk->staged_bytes[n] = (size_t)tile_bytes(walk, n));
}

void ok_stage_in(const ok_walk *walk, int n, const int64_t *first, const int64_t *last, char *buffer,
                 ok_staged *held, ok_region *region) {
    const ok_operand *operand = &walk->nest->operands[n];
    ok_region part;
    const int64_t elements = (int64_t)narrow(walk, n, first, last, &part, region);
    const bool is_held = !operand->is_written && held->source == part.data && held->elements == elements;
    if (!operand->is_overwritten && !is_held)
        ok_copy(buffer, region->strides, part.data, part.strides, part.shape, part.rank,
                operand->element_bytes);
    *held = (ok_staged){part.data, elements};
    /* `narrow` left the part's first indices in `shape`. */
    int64_t skipped = 0;
    for (int axis = 0; axis < part.rank; axis++) skipped += region->shape[axis] * region->strides[axis];
    region->data = (char *)((uintptr_t)buffer - (uintptr_t)skipped * operand->element_bytes);
}

void ok_stage_out(const ok_walk *walk, int n, const int64_t *first, const int64_t *last, char *buffer) {
    ok_region part, copy;
    narrow(walk, n, first, last, &part, &copy);
    ok_copy(part.data, part.strides, buffer, copy.strides, part.shape, part.rank,
            walk->nest->operands[n].element_bytes);
}
