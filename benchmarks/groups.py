"""The rows of each group, at their sizes."""

from dataclasses import replace

from benchmarks import workloads as w

MI = 2**20
STREAMING = ("bias_gelu", "add_layer_norm", "softmax", "adam", "heat_step")

_ROW_OPS = (w.bias_gelu(4096, 1024), w.add_layer_norm(4096, 1024), w.softmax(4096, 1024))

GROUPS = {
    "table": (
        w.add(16),
        *_ROW_OPS,
        w.adam(4 * MI),
        w.heat_step(2048, 2048),
        w.fed_avg(16, MI),
        w.sparse_lengths_sum(200_000, 64, runs=4096),
        w.nearest_centroid(20_000, 16, centroids=64),
        w.matmul(1024, 1024, 1024),
    ),
    # adam is in place, so it has no `out=`. Neither it nor heat_step has float16.
    "variants": (
        *(w.with_out(row, 4096, 1024) for row in _ROW_OPS),
        w.with_out(w.heat_step(2048, 2048), 2046, 2046),
        *map(w.in_float16, _ROW_OPS),
        *map(w.transposed, (*_ROW_OPS, w.adam(2048, 2048), w.heat_step(2048, 2048))),
    ),
    "odd": (
        w.add(19),
        w.bias_gelu(4099, 1021),
        w.add_layer_norm(5003, 771),
        w.softmax(4201, 997),
        w.adam(4_000_037),
        w.heat_step(2003, 2111),
        w.fed_avg(13, 1_234_577),
        w.sparse_lengths_sum(190_027, 77, runs=4001),
        w.nearest_centroid(20_011, 19, centroids=61),
        w.matmul(1009, 1031, 997),
    ),
    "large": (
        w.add(160),
        w.bias_gelu(40_960, 1024),
        w.add_layer_norm(40_960, 1024),
        w.softmax(40_960, 1024),
        w.adam(40 * MI),
        w.heat_step(20_480, 2048),
        w.fed_avg(16, 10 * MI),
        w.sparse_lengths_sum(2_000_000, 64, runs=40_960),
        w.nearest_centroid(200_000, 16, centroids=64),
        w.matmul(2206, 2206, 2206),
    ),
    "others": (
        w.dense("swiglu", (3001, 1365), (3001, 1365)),
        w.dense("rms_norm", (3571, 1153), (1153,), attrs={"eps": 1e-6}),
        w.dense("log_sum_exp", (2039, 2053)),
        w.dense("column_mean", (8191, 771)),
        w.dense("sum_of_squares", (4099, 1531), tolerance=1e-3),
        w.dense("blur", (1999, 2053)),
        w.dense("laplacian_3d", (157, 163, 167)),
        w.dense("matvec", (3001, 2053), (2053,)),
        w.dense("dense_relu", (1013, 771), (643, 771), (643,), flops=2 * 1013 * 771 * 643),
        replace(w.matmul(17, 23, 19, batch=(3001,)), name="matmul_batched"),
        replace(w.matmul(10_007, 515, 3), name="matmul_n3"),
        replace(w.matmul(4001, 515, 77), name="matmul_n77"),
        w.dense(
            "vision/conv2d",
            (4, 64, 56, 56),
            (64, 64, 3, 3),
            (64,),
            attrs={"pad": 1},
            flops=2 * 4 * 56 * 56 * 64 * 64 * 9,
        ),
        w.dense("depthwise_conv", (7, 93, 57, 59), (93, 3, 3)),
        w.dense("l1_distance", (1003, 67), (997, 67), flops=3 * 1003 * 997 * 67),
        w.gravity(3001),
        w.gather_rows(100_003, 77, count=50_021),
        w.scatter_add_rows(20_011, 77, count=50_021),
        w.dense("row_cumsum", (4099, 1021)),
        replace(w.softmax(400_009, 10), name="softmax_short_rows"),
    ),
    "loops": (w.escape_time(601, 803), w.top_k(4001, 1003, k=10)),
    "pipelines": (
        w.unsharp_mask(1536, 2560),
        w.image_pipeline("harris_corners", 3, 1536, 2560),
        w.image_pipeline("edge_strength", 1536, 2560),
    ),
    "attention": (
        w.causal_attention(8, 2048, 64),
        w.rope_attention(8, 2048, 64),
        w.window_attention(8, 4096, 64, window=256, cap=30.0),
        w.linear_ce(2048, 512, classes=16_000),
    ),
    "short_sums": (
        *(w.distances("origin_distance", 1_000_000, width) for width in (3, 12)),
        *(w.distances("pair_distance", 2000, width) for width in (3, 12)),
        w.sparse_matvec(200_000, fewest=3, most=12),
    ),
}
