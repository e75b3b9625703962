"""Each pass over the loop IR, on a program that is small enough to read."""


def test_lowering_makes_loops_and_tests_explicit(after):
    body = "y[d] = max(x[rows[k], d] for k in range(K))"
    expected = """
        for d in range(D):
            y_max = empty_max()
            for k in range(K):
                index = rows[k]
                check(-1 < index and index < N)
                prefetch(x[int64(rows[min(k + 20, K - 1)]), 0])
                accumulate(y_max, x[index, d])
            y[d] = y_max
    """
    assert after("lower", "x[N, D]; rows: int64[K] -> y[D]", body) == expected


def test_clamps_are_tested_apart_from_the_plain_subscript(after):
    body = "y[j] = x[min(j + 1, W - 1)]"
    expected = """
        for j in range(W):
            chosen = 0.0
            if j + 1 < W:
                chosen = x[j + 1]
            else:
                chosen = x[min(j + 1, W - 1)]
            y[j] = chosen
    """
    assert after("lower", "x[W] -> y[W]", body) == expected


def test_an_update_in_place_runs_its_tests_first(after):
    body = """
        for n in range(N):
            y[at[n]] += 1
    """
    expected = """
        for n in range(N):
            index = at[n]
            check(-1 < index and index < R)
        for n in range(N):
            index = at[n]
            check(-1 < index and index < R)
            table[index] = table[index] + 1.0
    """
    assert after("assign_storage", "table[R]; at: int64[N] -> y: {updates: table}", body) == expected


def test_loops_over_the_same_rows_are_fused(after):
    body = """
        e[n, d] = exp(x[n, d])
        y[n, d] = e[n, d] + e[n, D - 1 - d]
    """
    expected = """
        for n in range(N):
            for d in range(D):
                e[n, d] = exp(x[n, d])
            for d2 in range(D):
                y[n, d2] = e[n, d2] + e[n, D - d2 - 1]
    """
    assert after("fuse", "x[N, D] -> e[N, D] -> y[N, D]", body) == expected


def test_a_workspace_shrinks_to_the_row_that_is_alive(after):
    body = """
        e[n, d] = exp(x[n, d])
        y[n, d] = e[n, d] + e[n, D - 1 - d]
    """
    expected = """
        for n in range(N):
            for d in range(D):
                e[d] = exp(x[n, d])
            for d2 in range(D):
                y[n, d2] = e[d2] + e[D - d2 - 1]
    """
    assert after("shrink", "x[N, D] -> e[N, D] -> y[N, D]", body) == expected


def test_columns_are_summed_in_the_pass_that_makes_the_rows(after):
    body = """
        e[i, j] = exp(x[i, j])
        y[j] = sum(e[i, j] for i in range(N))
    """
    expected = """
        for i in range(N):
            for j in range(D):
                e2 = exp(x[i, j])
                partial_sum = partial_sum2[i // 32, j]
                partial_sum = (0.0 if i % 32 == 0 else partial_sum) + e2
                e[i, j] = e2
                partial_sum2[i // 32, j] = partial_sum
        for j2 in range(D):
            y_sum = empty_sum()
            for run in range(runs):
                accumulate(y_sum, partial_sum2[run, j2])
            y[j2] = y_sum
    """
    assert after("shrink", "x[N, D] -> e[N, D]; y[D]", body) == expected


def test_bytes_are_narrowed_where_ranges_prove_the_result(after):
    body = "y[i] = uint8((a[i] + b[i]) // 2)"
    expected = """
        for i in range(N):
            y[i] = uint8((uint16(a[i]) + uint16(b[i])) // 2)
    """
    assert after("narrow", "a: uint8[N]; b: uint8[N] -> y: uint8[N]", body) == expected


def test_outer_loops_run_over_a_share_of_the_grid(after):
    body = "y[i, j] = x[i, j] + 1"
    expected = """
        for i in range(begin, end):
            for j in range(begin2, end2):
                y[i, j] = x[i, j] + 1.0
    """
    assert after("parallelise", "x[N, D] -> y[N, D]", body) == expected


def test_a_recurrence_keeps_its_last_element_in_a_variable(after):
    body = "y[d] = x[d] + (y[d - 1] if d > 0 else 0)"
    expected = """
        previous = 0.0
        for d in range(D):
            chosen = 0.0
            if d > 0:
                chosen = previous
            previous = x[d] + chosen
            y[d] = previous
    """
    assert after("forward_previous", "x[D] -> y[D]", body) == expected


def test_a_divided_index_gets_a_loop_for_each_remainder(after):
    body = "y[i] = x[i // 2]"
    expected = """
        for phase in range(begin, min(begin + 2, end)):
            for i in range((end - phase - 1) // 2 + 1):
                y[2 * i + phase] = x[phase // 2 + i]
    """
    assert after("split_phases", "x[N] -> y[2 * N]", body) == expected


def test_the_contiguous_axis_is_vectorised(after):
    body = "y[d] = max(x[n, d] for n in range(N))"
    expected = """
        for d in range(begin, end), 8 lanes:
            y_max = empty_max()
            for n in range(N):
                accumulate(y_max, x[n, d])
            y[d] = y_max
    """
    assert after("vectorise", "x[N, D] -> y[D]", body) == expected


def test_a_reused_operand_is_packed_and_rows_are_jammed(after):
    body = "y[i, j] = sum(abs(a[i, k] - b[j, k]) for k in range(K))"
    expected = """
        for j_strip in range(begin, end, 64):
            if begin2 < end2:
                for k in range(K):
                    for j in range(j_strip, min(j_strip + 64, end)), 8 lanes:
                        b_strip[k, j - j_strip] = b[j, k]
            for i in range(begin2, end2), 4 at a time:
                for j2 in range(j_strip, min(j_strip + 64, end)), 8 lanes, 2 at a time:
                    y_sum = empty_sum()
                    for k2 in range(K):
                        accumulate(y_sum, abs(a[i, k2] - b_strip[k2, j2 - j_strip]))
                    y[i, j2] = y_sum
    """
    assert after("register_tiles", "a[M, K]; b[N, K] -> y[M, N]", body) == expected


def test_recurrences_of_several_rows_run_side_by_side(after):
    body = "y[n, d] = x[n, d] + (y[n, d - 1] if d > 0 else 0)"
    expected = """
        for n in range(begin, end), 4 at a time:
            previous = 0.0
            for d in range(D):
                chosen = 0.0
                if d > 0:
                    chosen = previous
                previous = x[n, d] + chosen
                y[n, d] = previous
    """
    assert after("interleave_chains", "x[N, D] -> y[N, D]", body) == expected


def test_a_later_pass_over_a_row_prefetches_the_next(after):
    body = "y[n, d] = x[n, d] - max(x[n, k] for k in range(512))"
    expected = """
        for n in range(begin, end):
            y_max_max = empty_max()
            for k in range(512), 8 lanes, 4 at a time:
                accumulate(y_max_max, x[n, k])
            y_max = y_max_max
            for d in range(512), 8 lanes, 2 at a time:
                prefetch(x[n + 1, d])
                y[n, d] = x[n, d] - y_max
    """
    assert after("prefetch", "x[N, 512] -> y[N, 512]", body) == expected


def test_each_lane_has_a_partial_result(after):
    body = "y[n] = max(x[n, k] for k in range(512))"
    expected = """
        for n in range(begin, end):
            y_max = empty_max()
            for k in range(512), 8 lanes, 4 at a time:
                prefetch(x[n, k + 512])
                lane_max = max(lane_max, x[n, k])
            accumulate(y_max, reduce_max(lane_max))
            y[n] = y_max
    """
    assert after("add_partials", "x[N, 512] -> y[N]", body) == expected


def test_a_sum_of_products_uses_fused_multiply_adds(after):
    body = "y[n] = sum(a[k, n] * b[k, n] for k in range(8))"
    expected = """
        for n in range(begin, end), 8 lanes, 4 at a time:
            y_sum = 0.0
            for k in range(8):
                y_sum = mul_add(a[k, n], b[k, n], y_sum)
            y[n] = y_sum
    """
    assert after("spell_out_reductions", "a[8, N]; b[8, N] -> y[N]", body) == expected


def test_what_a_loop_does_not_change_leaves_it(after):
    body = "y[i, j] = x[i, j] * exp(s[i])"
    expected = """
        for i in range(begin, end):
            fixed = exp(s[i])
            for j in range(begin2, end2), 8 lanes, 4 at a time:
                y_lanes = x[i, j] * fixed
                y[i, j] = y_lanes
    """
    assert after("hoist_invariants", "x[N, D]; s[N] -> y[N, D]", body) == expected


def test_an_unused_local_is_dropped(after):
    body = """
        for i in range(1, N):
            unused = exp(y[i])
            y[i] *= y[i - 1]
    """
    expected = """
        for i in range(1, N):
            x[i] = x[i] * x[i - 1]
    """
    assert after("narrow", "x[N] -> y: {updates: x}", body) == expected


def test_tests_on_indices_need_no_mask_in_the_interior(after):
    body = "y[j] = x[j - 1] if j > 0 else 0"
    expected = """
        for j in range(begin, end), 8 lanes, 2 at a time, unmasked in range(max(begin, 1), end):
            chosen = 0.0
            if j > 0:
                chosen = x[j - 1]
            y[j] = chosen
    """
    assert after("find_interiors", "x[W] -> y[W]", body) == expected


def test_the_parts_of_a_complex_number_are_stored_side_by_side(after):
    expected = """
        for i in range(begin, end):
            y[i, 0] = -z[i, 1]
            y[i, 1] = z[i, 0]
    """
    assert after("unroll_pairs", "z: complex64[N] -> y: complex64[N]", "y[i] = 1j * z[i]") == expected


def test_each_slow_function_of_a_long_body_gets_a_pass_over_the_copies(after):
    expected = """
        for i in range(begin, end), 8 lanes, 4 at a time:
            log_result = log(x[i])
            cos_result = cos(x[i])
            exp_result = exp(log_result * cos_result)
            y[i] = exp_result
    """
    assert after("cut_chains", "x[N] -> y[N]", "y[i] = exp(log(x[i]) * cos(x[i]))") == expected
