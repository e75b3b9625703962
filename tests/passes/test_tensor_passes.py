"""Each pass over the tensor IR, on a program that is small enough to read."""
# ruff: noqa: E501


def test_a_few_fixed_terms_become_arithmetic(after):
    body = "y[i] = sum(x[1 + i - 1, c] ** 2 for c in range(2))"
    expected = """
        y[i] = let base = x[i, 1] in mul_add(base, base, let base2 = x[i, 0] in mul_add(base2, base2, 0.0))
    """
    assert after("simplify", "x[N, 2] -> y[N]", body) == expected


def test_only_a_subscript_from_data_is_tested_where_it_is_used(after):
    body = "y[i] = x[N - 1 - i] + x[rows[i]]"
    expected = "y[i] = x[N - i - 1] + x[checked(rows[i], N)]"
    assert after("check_bounds", "x[N]; rows: int64[N] -> y[N]", body) == expected


def test_a_nest_of_totals_and_maps_becomes_definitions(after):
    body = """
        for n in range(N):
            total = 0.0
            for d in range(D):
                total += x[n, d]
            for d in range(D):
                y[n, d] = x[n, d] / total
    """
    expected = "y[n, d] = let total = sum(x[n, d2] for d2 in range(D)) in x[n, d] / total"
    assert after("loops_to_definitions", "x[N, D] -> y[N, D]", body) == expected


def test_a_loop_that_carries_a_value_stays_a_loop(after):
    body = """
        state = 0.0
        for n in range(N):
            state = 0.5 * state + x[n]
            y[n] = state
    """
    expected = """
        state[()] = 0.0
        state2 = state[()]
        for n in range(N):
            state2 = 0.5 * state2 + x[n]
            y[n] = state2
    """
    assert after("loops_to_definitions", "x[N] -> y[N]", body) == expected


def test_a_search_for_the_least_becomes_a_reduction(after):
    body = """
        for n in range(N):
            least = inf
            for k in range(K):
                if x[n, k] < least:
                    least = x[n, k]
            y[n] = least
    """
    expected = """
        y[n] = min((let candidate = x[n, k] in candidate if candidate < inf else inf) for k in range(K))
    """
    assert after("loops_to_definitions", "x[N, K] -> y[N]", body) == expected


def test_a_range_is_split_where_that_removes_a_division(after):
    body = "y[i] = sum(x[i + k // 5, k % 5] for k in range(25))"
    expected = "y[i] = sum(x[i + k, k2] for k in range(5) for k2 in range(5))"
    assert after("simplify_indices", "x[N + 4, 5] -> y[N]", body) == expected


def test_a_reduction_that_ignores_an_index_is_hoisted_once(after):
    body = "y[n, d] = x[n, d] / sum(x[n, k] for k in range(D)) + sum(x[n, j] for j in range(D))"
    expected = """
        y_sum[n2] = sum(x[n2, k] for k in range(D))
        y[n, d] = x[n, d] / y_sum[n] + y_sum[n]
    """
    assert after("hoist_reductions", "x[N, D] -> y[N, D]", body) == expected


def test_a_reduction_that_can_raise_is_not_hoisted(after):
    body = "y[n] = x[n] / sum(x[at[k]] for k in range(K))"
    expected = "y[n] = x[n] / sum(x[checked(at[k], N)] for k in range(K))"
    assert after("hoist_reductions", "x[N]; at: int64[K] -> y[N]", body) == expected


def test_a_triangular_range_in_a_product_becomes_a_filter(after):
    body = "y[i, d] = sum(w[i, j] * v[j, d] for j in range(i + 1))"
    expected = "y[i, d] = sum(w[i, j] * v[j, d] for j in range(S) if -1 < i - j)"
    assert after("normalise_masks", "w[S, S]; v[S, D] -> y[S, D]", body) == expected


def test_a_workspace_that_is_read_once_is_inlined(after):
    body = """
        square[i] = x[i] * x[i]
        y = sum(square[k] for k in range(N))
    """
    expected = "y[()] = sum(x[k] * x[k] for k in range(N))"
    assert after("inline", "x[N] -> square[N] -> y[]", body) == expected


def test_a_long_reduction_is_split_into_parts(after):
    body = "y = max(x[k] for k in range(N))"
    expected = """
        partial_max[part] = max(x[k] for k in range(part * part_length, min(part * part_length + part_length, N)))
        y[()] = max(partial_max[part2] for part2 in range(parts))
    """
    assert after("separate", "x[N] -> y[]", body) == expected


def test_each_product_gets_a_statement(after):
    body = """
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(N)) - sum(b[i, k] * a[k, j] for k in range(N))
    """
    expected = """
        product[i, j] = sum(a[i, k] * b[k, j] for k in range(N))
        y[i, j] = product[i, j] - sum(b[i, k2] * a[k2, j] for k2 in range(N))
    """
    assert after("separate", "a[N, N]; b[N, N] -> y[N, N]", body) == expected


def test_a_product_that_is_summed_both_ways_is_computed_for_each(after):
    body = """
        s[b, i, j] = sum(q[b, i, d] * k[b, j, d] for d in range(D))
        p[b, i, j] = exp(s[b, i, j])
        rows[b, i] = sum(p[b, i, j] for j in range(M))
        columns[b, j] = max(p[b, i, j] for i in range(N))
    """
    expected = """
        s[b, i, j] = sum(q[b, i, d] * k[b, j, d] for d in range(D))
        p[b2, i2, j2] = exp(s[b2, i2, j2])
        rows[b3, i3] = sum(p[b3, i3, j3] for j3 in range(M))
        s2[b4, j4, i4] = sum(q[b4, i4, d2] * k[b4, j4, d2] for d2 in range(D))
        p2[b5, j5, i5] = exp(s2[b5, j5, i5])
        columns[b6, j6] = max(p2[b6, j6, i6] for i6 in range(N))
    """
    ports = "q[B, N, D]; k[B, M, D] -> s[B, N, M]; p[B, N, M] -> rows[B, N]; columns[B, M]"
    assert after("rematerialise", ports, body) == expected


def test_a_change_to_one_element_of_each_row_joins_the_map(after):
    body = """
        y[n, v] = exp(x[n, v])
        for n in range(N):
            y[n, label[n]] -= 1
    """
    expected = """
        y2[n, v] = exp(x[n, v])
        column[n2] = checked(label[n2], V)
        y[n3, column2] = y2[n3, column2] - 1.0 if column2 == column[n3] else y2[n3, column2]
    """
    assert after("picks_to_definitions", "x[N, V]; label: int64[N] -> y[N, V]", body) == expected


def test_a_transposed_convolution_gets_filters_for_each_phase(after):
    body = """
        y[c, h] = sum(
            g[m, (h - p) // 2] * w[m, c, p]
            for m in range(M) for p in range(K) if (h - p) % 2 == 0 and 0 <= (h - p) // 2 < L
        )
    """
    first, *_, last = after("separate", "g[M, L]; w[M, C, K] -> y[C, 2 * L]", body).splitlines()
    assert first.startswith("filters[") and "%" not in first.partition("=")[0]
    assert last.startswith("y[c") and "phases" in last and "sum" not in last


def test_bytes_are_multiplied_in_pairs(after):
    body = "y[i, j] = sum(a[i, k] * b[k, j] for k in range(64))"
    *words, total = after(
        "pack_terms", "a: int8[M, 64]; b: uint8[64, N] -> y: int64[M, N]", body
    ).splitlines()
    assert len(words) == 2
    assert total == "y[i, j] = int64(sum(pair_dot(words[i, k3], words2[k3, j]) for k3 in range(32)))"


def test_small_bytes_go_four_to_a_word_without_their_zero_point(after):
    body = "y[i, j] = sum((a[i, k] - zero) * (b[k, j] >> int8(1)) for k in range(64))"
    ports = "a: uint8[M, 64]; zero: uint8[]; b: int8[64, N] -> y: int32[M, N]"
    *_, totals, total = after("pack_terms", ports, body).splitlines()
    assert totals == "totals[j3] = sum(shr(int32(b[k3, j3]), 1) for k3 in range(64))"
    product = "sum(small_quad_dot(words[i, k4], words2[k4, j]) for k4 in range(16))"
    assert f"{product} - int32(zero[()]) * totals[j]" in total
