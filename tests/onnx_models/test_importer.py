"""The files that an import writes, and what it refuses."""

import io

import numpy as np
import onnx
import pytest
import yaml

from opkiln.cli.importing import import_onnx_file
from opkiln.errors import BuildError
from opkiln.onnx import ModelError, import_model

TABLE = np.arange(12, dtype=np.float32)
ADD = "(float[12] x) => (float[12] y) { y = Add(x, table) }"


def test_shape_arithmetic_leaves_no_nodes(make_model, imported):
    text = """(float[batch, seq_len, 6] x) => (float[batch, seq_len, 2, 3] y) {
        s = Shape(x)
        b = Gather(s, zero)
        n = Gather(s, one)
        rows = Mul(b, n)
        first = Unsqueeze(rows, axes)
        shape = Concat<axis = 0>(first, rest)
        y = Reshape(x, shape)
    }"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "axes": np.int64([0]), "rest": np.int64([2, -1])}
    graph = yaml.safe_load(imported(make_model(text, **numbers)))
    assert graph["inputs"] == {"x": "float32[BatchSize, SeqLen, 6]"}
    assert [node["attrs"] for node in graph["nodes"].values()] == [{"shape": ["BatchSize * SeqLen", 2, 3]}]
    assert "constants" not in graph


def test_nodes_share_a_generated_op_and_keep_their_scopes(make_model, imported):
    model = make_model("(float[N] x) => (float[N] y) { a = Erf(x) y = Erf(a) }")
    model.graph.node[0].name, model.graph.node[1].name = "/block.0/Erf", "/block.1/inner/Erf"
    graph, *ops = yaml.safe_load_all(imported(model))
    assert [op["op"] for op in ops] == ["net_erf"]
    components = {name: node["component"] for name, node in graph["nodes"].items()}
    assert components == {"block_0_erf": ["block_0"], "block_1_inner_erf": ["block_1", "inner"]}


def test_the_dynamo_exporter_s_serial_names_give_way(make_model, imported):
    model = make_model("(float[12] x) => (float[12] y) { [node_add] y = Add(x, val_7) }", val_7=TABLE)
    namespace = ": Net/head: torch.nn.Sequential/head.1: Shift/add: aten.add.Tensor"
    model.graph.node[0].metadata_props.add(key="namespace", value=namespace)
    assert yaml.safe_load(imported(model))["nodes"] == {
        "add": {"op": "add", "inputs": {"a": "x", "b": "add_b"}, "component": ["head", "head_1"]}
    }


def test_any_names_and_docs_give_a_valid_spec(interpreted):
    names = ["class", "a.b", "a_b", "0", "out", "größe", "长度", "on", "N", "x" * 300]
    inputs = [onnx.helper.make_tensor_value_info(name, 1, ["batch + 1"]) for name in names]
    nodes = [onnx.helper.make_node("Sum", names, ["lambda"], name="/0/:/{{ x }}")]
    graph = onnx.helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="lambda"), inputs[0]])
    model = onnx.helper.make_model(graph, doc_string='*/ """ \x00 {{ x }}\n---\n# no: yes')
    total, first = interpreted(model)(*(np.float32([n + 1]) for n in range(len(names))))
    assert (total.tolist(), first.tolist()) == ([55], [1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint64", "bool"])
def test_constants_keep_their_bits(dtype, interpreted):
    special = [0.1, -0.0, np.inf, np.nan, 1e-7, 1 / 3]
    values = special if "float" in dtype else [True, False] if dtype == "bool" else [np.iinfo(dtype).max, 0]
    arrays = [np.array(values, dtype), np.array(values * 9, dtype), np.zeros((0, 2), dtype)]
    nodes = [
        onnx.helper.make_node("Constant", [], [f"y{n}"], value=onnx.numpy_helper.from_array(array))
        for n, array in enumerate(arrays)
    ]
    outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    results = interpreted(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], outputs)))()
    assert [(y.shape, y.tobytes()) for y in results] == [(x.shape, x.tobytes()) for x in arrays]


def test_functions_and_constant_branches_are_expanded(make_model, interpreted):
    functions = """
        <domain: "local", opset_import: ["" : 21]>
        Leak<slope: float = 0.5>(v, top) => (w) {
            u = LeakyRelu<alpha: float = @slope>(v)
            w = Clip(u, "", top)
        }
    """
    text = """(float[N] x) => (float[N] y, float[N] z) {
        y = local.Leak(x)
        z = If(no) <
            then_branch = a () => (float[N] t) { t = Det(x) },
            else_branch = b () => (float[N] e) { e = local.Leak<slope = 0.25>(x, one) }
        >
    }"""
    model = make_model(text, functions=functions, no=np.bool_(False), one=np.float32(1))
    assert [y.tolist() for y in interpreted(model)(np.float32([-4, 4]))] == [[-2, 4], [-1, 1]]


def test_a_function_that_calls_itself_is_refused(make_model, imported):
    functions = '<domain: "local", opset_import: ["local" : 1]> F(v) => (w) { u = local.F(v) w = local.F(u) }'
    with pytest.raises(ModelError, match="F calls itself"):
        imported(make_model("(float[1] x) => (float[1] y) { y = local.F(x) }", functions=functions))


def test_all_that_is_unsupported_is_listed_and_nothing_is_written(make_model, imported, tmp_path):
    text = """(float[2, 2, 2] x, string[1] words, int64[1] shape) => (float[2] y) {
        [first] a = Det(x)
        [second] b = Pad<mode = "spiral">(a, pads)
        [third] c = Relu<gain = 2.0>(b)
        [fourth] d = Cast<to = 17>(c)
        [fifth] e = local.Mystery(d)
        [sixth] f = Det(e)
        [seventh] g = Unsqueeze(x, shape)
        [eighth] y = MatMul(x, wide)
    }"""
    with pytest.raises(ModelError) as refusal:
        imported(make_model(text, pads=np.int64([1, 1]), wide=np.zeros((3, 3), np.float32)))
    assert str(refusal.value).splitlines()[1:] == [
        "  the dtype string is not supported: input 'words'",
        "  the operator Det is not supported: node 'first', node 'sixth'",
        "  Pad: mode=spiral is not supported: node 'second'",
        "  Relu has no attribute `gain` in its version 14: node 'third'",
        "  Cast: the dtype float8e4m3fn is not supported: node 'fourth'",
        "  the operator local.Mystery is not supported: node 'fifth'",
        "  Unsqueeze: axes must be a constant: node 'seventh'",
        "  MatMul: the sizes 2 and 3 must be equal: node 'eighth'",
    ]
    assert not (tmp_path / "specs").exists()


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Add<broadcast = 1>(x, x)", 6, "the attribute `broadcast` is not supported"),
        ("y = Softmax<axis = 0.5>(x)", 21, "must be of type int"),
        ("y = Softmax<axis = 4>(x)", 21, "outside a tensor of rank 1"),
        ("y = Concat(x, x)", 21, "needs the attribute `axis`"),
        ("y = Relu(nowhere)", 21, "nothing makes the value 'nowhere'"),
        ("y = Relu(z) z = Relu(y)", 21, "'z', or it depends on itself"),
        ("y = Not(x)", 21, "cannot be float32"),
        ("y = Relu(x)", 999, "opset 999"),
    ],
)
def test_a_mistake_is_named(body, opset, message, make_model, imported):
    with pytest.raises(ModelError, match=message):
        imported(make_model(f"(float[2] x) => (float[2] y) {{ {body} }}", opset))


def refusals(model, imported):
    with pytest.raises(ModelError) as refusal:
        imported(model)
    return [line.strip() for line in str(refusal.value).splitlines()[1:]]


def test_a_refusal_hides_none_after_it_or_inside_it(make_model, imported):
    text = """(float[N, 2, 2] x, bool flag) => (float[M] y, float[N] z) {
        shape = Shape(x)
        same = Reshape(x, shape)
        [first] a = Det(same)
        total = ReduceSum<keepdims = 0>(a)
        axis = Cast<to = 7>(total)
        [second] y = CumSum(a, axis)
        [third] b = Pad<mode = "spiral">(y, pads)
        [fourth] z = If(flag) <
            then_branch = yes () => (float[N] u) { u = local.Mystery(a) },
            else_branch = no () => (float[N] v) { v = Relu<gain = 2.0>(a) }>
    }"""
    assert refusals(make_model(text, pads=np.int64([1, 1])), imported) == [
        "the operator Det is not supported: node 'first'",
        "CumSum: the axis must be a constant: node 'second'",
        "Pad: mode=spiral is not supported: node 'third'",
        "the operator local.Mystery is not supported: node 'fourth'",
        "Relu has no attribute `gain` in its version 14: node 'fourth'",
    ]


def test_a_refusal_names_three_nodes_and_counts_the_rest(make_model, imported):
    nodes = " ".join(f"[n{n}] y{n} = Det(x)" for n in range(40))
    assert refusals(make_model(f"(float[2, 2] x) => (float y0) {{ {nodes} }}"), imported) == [
        "the operator Det is not supported: node 'n0', node 'n1', node 'n2' and 37 more"
    ]


def test_a_terminal_sees_the_stages_of_an_import(make_model, imported, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    imported(make_model(ADD, table=TABLE))
    assert all(text in screen.getvalue() for text in ("Reading the model", "Converting nodes", "0/1"))


def test_more_ports_than_a_graph_can_have_are_refused(make_model, imported):
    names = [f"x{n}" for n in range(4096)]
    text = f"({', '.join(f'float[1] {x}' for x in names)}) => (float[1] y) {{ y = Relu(x0) }}"
    with pytest.raises(ModelError, match="there are 4097 inputs and outputs, and the limit is 4096"):
        imported(make_model(text))


def test_a_size_can_be_fixed_where_the_model_needs_a_number(make_model, tmp_path):
    file, folder = tmp_path / "model.onnx", tmp_path / "specs"
    onnx.save(make_model("(float[batch, seq_len] x) => (float[N] y) { y = Squeeze(x) }"), file)
    with pytest.raises(ModelError, match="sizes BatchSize, SeqLen may help: --size"):
        import_model(file, folder)
    import_onnx_file(file, folder, "net", ["batch=1", "SeqLen=5"])
    assert yaml.safe_load((folder / "net.yaml").read_text())["inputs"] == {"x": "float32[1, 5]"}
    with pytest.raises(ModelError, match="no input has an axis called 'bach'"):
        import_model(file, folder, sizes={"bach": 1})
    with pytest.raises(BuildError, match="such as batch=1"):
        import_onnx_file(file, folder, "net", ["batch"])


def test_a_file_cut_anywhere_gets_one_line(make_model, tmp_path):
    model = make_model(ADD, table=TABLE)
    del model.opset_import[1]
    whole, file = model.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"\A[^\n]*cut.onnx is not a whole ONNX model[^\n]*\Z"):
            import_model(file, tmp_path / "specs", "net")


@pytest.fixture
def external(make_model, tmp_path):
    """Saves a model whose table is at a location, and gives its file."""

    def save(location):
        model = make_model(ADD, table=TABLE)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "x", offset=4, length=48)
        model.graph.initializer[0].external_data[0].value = location
        model.graph.initializer[0].ClearField("raw_data")
        (tmp_path / "model" / "net.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "model" / "net.onnx"

    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "table.bin").write_bytes(b"head" + TABLE.tobytes())
    return save


def test_external_data_is_read(external, tmp_path):
    from safetensors.numpy import load_file

    _, weights = import_model(external("table.bin"), tmp_path / "specs")
    assert load_file(weights)["table"].tolist() == TABLE.tolist()


def test_external_data_must_be_whole_and_in_the_folder(external, tmp_path):
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "table.bin")
    (tmp_path / "model" / "short.bin").write_bytes(b"head")
    outside = dict.fromkeys(["../table.bin", str(tmp_path / "table.bin"), "link.bin"], "outside the model's")
    for location, message in (outside | {"short.bin": "is truncated", "gone.bin": "is missing"}).items():
        with pytest.raises(ModelError, match=message):
            import_model(external(location), tmp_path / "specs")


@pytest.mark.parametrize("shared", [[], ["bbbb"], ["aaaa", "bbbb"]])
def test_links_in_a_hugging_face_cache_lead_only_to_its_blobs(shared, external, tmp_path):
    from safetensors.numpy import load_file

    store, repository = tmp_path / "hub" / "blobs", tmp_path / "hub" / "models--a--b"
    blobs, snapshot = repository / "blobs", repository / "snapshots" / "main" / "onnx"
    for folder in (store, blobs, snapshot):
        folder.mkdir(parents=True)
    (store / ".huggingface-shared-blobs").write_text("1\n")
    for name in shared:
        (store / name[:2]).mkdir()
        (blobs / name).symlink_to(f"../../blobs/{name[:2]}/{name}")
    (blobs / "bbbb").write_bytes((tmp_path / "table.bin").read_bytes())
    (blobs / "cccc").symlink_to(tmp_path / "table.bin")
    for name, blob in {"net.onnx": "aaaa", "table.bin": "bbbb", "away.bin": "cccc"}.items():
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")

    def imported(location):
        (blobs / "aaaa").write_bytes(external(location).read_bytes())
        return import_model(snapshot / "net.onnx", tmp_path / "specs")

    assert load_file(imported("table.bin")[1])["table"].tolist() == TABLE.tolist()
    for location in ("away.bin", "../../../blobs/bbbb", str(blobs / "bbbb")):
        with pytest.raises(ModelError, match="outside the model's"):
            imported(location)


def test_nodes_may_come_in_any_order(make_model, interpreted):
    text = """(float[2] x) => (float[2] y) {
        y = If(yes) <
            then_branch = taken () => (float[2] c) { c = Add(b, twice) b = Neg(x) },
            else_branch = other () => (float[2] d) { d = Identity(x) }
        >
        twice = local.Twice(grown)
        grown = Exp(x)
    }"""
    function = """<domain: "local", opset_import: ["" : 21]>
        Twice (p) => (q) { same = Identity(p) q = Add(p, same) }"""
    x = np.float32([1, 2])
    model = make_model(text, functions=function, yes=np.array(True))
    model.functions[0].node.reverse()
    np.testing.assert_allclose(interpreted(model)(x)[0], 2 * np.exp(x) - x, rtol=1e-6)


def test_a_model_from_onnx_runtimes_float16_converter(make_model, interpreted, onnx_runtime):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model, x = convert_float_to_float16(make_model(ADD, table=TABLE), keep_io_types=True), TABLE / 4
    assert model.graph.node[0].op_type == "Add"
    assert interpreted(model)(x)[0].tolist() == onnx_runtime(model)(x)[0].tolist()


@pytest.fixture
def import_again(make_model, tmp_path):
    """Imports a model with a table of so many times `TABLE`, and gives the names of the copies it reports."""

    def run(factor):
        onnx.save(make_model(ADD, table=TABLE * factor), tmp_path / "net.onnx")
        message = import_onnx_file(tmp_path / "net.onnx", tmp_path / "specs", "net")
        return sorted(path.name for path in (tmp_path / "specs").glob("*.bak") if str(path) in message)

    assert run(1) == []
    return run


def test_files_that_nobody_edited_leave_no_copies(import_again, tmp_path):
    assert import_again(2) == []
    assert len(list((tmp_path / "specs").iterdir())) == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "# mine\n",
        lambda text: "# mine\n" + text,
        lambda text: text.replace("add", "subtract"),
        lambda text: "# Written by `opkiln import-onnx`. Edit it freely.\n" + text.split("\n", 2)[2],
    ],
    ids=["end", "start", "middle", "no checksums"],
)
def test_an_edited_spec_is_kept_with_its_weights(edit, import_again, tmp_path):
    spec, weights = tmp_path / "specs" / "net.yaml", tmp_path / "specs" / "net.safetensors"
    fresh, arrays = spec.read_text(), weights.read_bytes()
    spec.write_text(edit(fresh))
    assert import_again(1) == ["net.yaml.1.bak"]
    assert spec.read_text() == fresh
    spec.write_text(edit(fresh))
    assert import_again(2) == ["net.safetensors.2.bak", "net.yaml.2.bak"]
    assert {path.read_text() for path in spec.parent.glob("net.yaml.*.bak")} == {edit(fresh)}
    assert (spec.parent / "net.safetensors.2.bak").read_bytes() == arrays


def test_edited_weights_are_kept(import_again, tmp_path):
    from safetensors.numpy import load_file, save_file

    save_file({"table": -TABLE}, tmp_path / "specs" / "net.safetensors")
    with pytest.warns(UserWarning, match=r"kept as .*net\.safetensors\.1\.bak"):
        import_model(tmp_path / "net.onnx", tmp_path / "specs")
    assert load_file(tmp_path / "specs" / "net.safetensors.1.bak")["table"].tolist() == (-TABLE).tolist()


def test_only_an_earlier_import_is_replaced(make_model, imported, tmp_path):
    model = make_model(ADD, table=TABLE)
    assert imported(model) == imported(model)
    (tmp_path / "specs" / "net.yaml").write_text("op: mine\n")
    with pytest.raises(ModelError, match="is in the way"):
        imported(model)
    assert (tmp_path / "specs" / "net.yaml").read_text() == "op: mine\n"


@pytest.mark.parametrize("name", ["../up", "Net", "class", "add"])
def test_an_unusable_name_is_refused(name, make_model, tmp_path):
    onnx.save(make_model(ADD, table=TABLE), tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=r"cannot name a graph|would hide the op"):
        import_model(tmp_path / "model.onnx", tmp_path / "specs", name)
