"""Made-up rows of a performance database."""

import csv

HEADER = (
    "Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats"
)
_TYPES = {"b": "DT_BF16", "h": "FLOAT16", "f": "FLOAT", "c": "INT8", "i": "INT32", "l": "INT64"}
_TYPES |= {"t": "BOOL", "z": "INT8", "-": "DT_UNDEFINED", "u": "UINT16"}
_FORMATS = {"z": "FRACTAL_NZ", "@": "NC1HWC0", "#": "FRACTAL_Z"}


def _columns(slots):
    """Each slot is any mark of _FORMATS, a letter for its type, and its shape. z is both."""
    formats = [_FORMATS.get(word[0], "ND") for word in slots.split()]
    words = [word.lstrip("@#") for word in slots.split()]
    return [";".join(x) for x in ([w[1:] for w in words], [_TYPES[w[0]] for w in words], formats)]


def write_table(folder, kernel, *rows):
    """A row is "INPUTS > OUTPUTS"."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{kernel}.csv"
    with path.open("w", newline="") as file:
        file.write(HEADER + "\r\n")
        for row in rows:
            csv.writer(file).writerow([x for side in row.split(">") for x in _columns(side)])
    return path


def read_table(path, **options):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **options))


def ring(queries, keys, mask="b512,512", merges=False, kv_heads=4, kind="b"):
    widths = [(queries, 4, 128), (queries, 4, 64), *((keys, kv_heads, w) for w in (128, 64, 128))]
    state = f"{kind}{queries},4,128 f4,{queries}"
    operands = " ".join(kind + ",".join(map(str, shape)) for shape in widths)
    return f"{operands} {mask} {'- ' * 7} {state if merges else '- -'} > {state}"


def _fused(slots):
    return " ".join(slots.get(i, "-") for i in range(31))


_PAGED = {0: "b9,4,32", 1: "b40,16,64", 2: "b40,16,64", 4: "c2048,2048", 5: "l3", 14: "i3,5"}
_LATENT = {0: "b3,4,2,64", 1: "b9,1,16,64", 2: "b9,1,16,64", 14: "i3,2"}
_ROPES = {24: "b3,4,2,16", 25: "b9,1,16,16"}
_PACKED = {0: "h50,4,32", 1: "h70,2,32", 2: "h70,2,32", 4: "c2048,2048", 5: "l3", 6: "l3"}

# Larger and less regular than the examples of msmodeling's manual.
MADE_UP = {
    "Add": ["b7,33 f33 > f7,33", "h7,1 h1,33 > h7,33"],
    "AddRmsNormBias": ["b37,96 b37,96 b96 b96 > b37,96 f37,1 b37,96"],
    "ArgMaxV2": ["b5,300,7 l > i5,7"],
    "AscendQuantV2": ["b37,96 b96 b96 > c37,96", "h37,96 f1 > c37,96"],
    "AsStrided": ["f40 l2 l2 l1 > f9,10"],
    "BatchMatMulV2": ["h3,5,40 h3,40,7 > h3,5,7", "b3,40,5 b3,40,7 > b3,5,7"],
    "Cast": ["f99 > i99", "f99 > t99", "l99 > b99"],
    "ClipByValueV2": ["h99 h h > h99"],
    "Cumsum": ["f5,70 l1 > f5,70"],
    "DispatchFFNCombine": ["b19,128 c4,128,192 c4,96,128 i19,2 l4,192 l4,128 f19,2 > b19,128 i4"],
    "DynamicQuant": ["b3,37,96 > c3,37,96 f3,37"],
    "FloorDiv": ["i99 i99 > i99"],
    "FloorMod": ["l99 l > l99"],
    "FusedInferAttentionScore": [
        _fused(_PAGED) + " > b9,4,32 f9,4,1",
        _fused(_LATENT | _ROPES) + " > b4,3,2,64 f",
        _fused(_PACKED) + " > h50,4,32 f",
    ],
    "GatherElements": ["f9,30 l9,50 > f9,50"],
    "GatherV2": ["h9,30,4 i2,5 l1 > h9,2,5,4"],
    "Greater": ["h99 h99 > t99"],
    "GroupedMatmul": ["h3,64 h5,64,48 h5,48 - - - - l5 > h3,48"],
    "GroupedMatmulSwigluQuant": ["c37,64 z4,3,4,16,32 f4,96 f37 l4 > c37,48 f37"],
    "Index": ["f9,30,4 l2 l2 l7 l7 > f7,4"],
    "IndexPutV2": ["f9,30,4 f7,4 l2 l2 l7 l7 > f9,30,4"],
    "InterleaveRope": ["b3,4,5,64 b3,1,5,64 b3,1,5,64 > b3,4,5,64"],
    "KvRmsNormRopeCache": [
        "b3,1,5,96 b64 b3,1,5,32 b3,1,5,32 l15 b4,8,1,32 b4,8,1,64"
        " > b4,8,1,32 b4,8,1,64 b3,1,5,32 b3,1,5,64"
    ],
    "LightningIndexer": ["b6,8,32 b20,16,1,32 b6,8 i2 i2 i2,8 > i6,1,40 b6,1,40"],
    "MaskedFill": ["h9,30 t9,30 h > h9,30"],
    "MoeTokenPermute": ["b19,8 i19,3 > b57,8 i57"],
    "MoeTokenUnpermute": ["h57,8 i57 > h57,8"],
    "QuantBatchMatmulV3": [
        "c5,64 z2,4,16,32 f60 i60 > b5,60",
        "c5,64 c48,64 b48 f5 > b5,48",
        "c5,64 c64,48 l48 f48 > h5,48",
    ],
    "ReduceSum": ["b5,6,70 l2 > b6"],
    "RepeatInterleave": ["f3,5 l1 > f3,20"],
    "ReshapeAndCacheNdKernel": ["b9,2,8 b9,2,8 b3,4,2,8 b3,4,2,8 i9 > b3,4,2,8 b3,4,2,8"],
    "RINGMLAPrefillBF16Kernel": [
        ring(70, 90, kv_heads=2),
        ring(70, 70, "b3,512,512"),
        ring(40, 600, "-", merges=True),
        ring(130, 130, merges=True),
    ],
    "RINGMLAPrefillKernel": [ring(70, 70, "h512,512", merges=True, kind="h")],
    "RmsNorm": ["h3,37,96 h96 > h3,37,96 f3,37,1"],
    "ScatterElementsV2": ["f9,30 i9,5 f9,5 > f9,30"],
    "ScatterNdUpdate": ["h9,30,4 l7,2 h7,4 > h9,30,4"],
    "Sort": ["b5,900 > b5,900 i5,900"],
    "SparseFlashAttention": [
        "b6,4,64 b20,16,1,64 b20,16,1,64 i6,1,40 i2,8 i2 i2 b6,4,16 b20,16,1,16 > b6,4,64"
    ],
    "split_qkv_rmsnorm_rope_kernel": ["b19,256 b50,32 l19 > b19,128 b19,64 b19,64"],
    "SwiGlu": ["b37,96 > b37,48"],
    "TransData": [
        *("z3,2,4,16,32 > c3,50,60", "c50,60 > z2,4,16,32"),
        *("f2,11,5,3 > @f2,2,5,3,8", "@h2,1,5,3,16 > h2,11,5,3"),
        *("f20,11,3,2 > #f12,2,16,8", "#f12,2,16,8 > f20,11,3,2"),
    ],
    "Transpose": ["f2,3,4,5 l4 > f4,2,5,3", "f6,6 l2 > f6,6"],
    "TransposeBatchMatMul": ["b3,5,128 b3,128,16 > b5,3,16"],
}
MADE_UP |= {
    "ArgMaxWithValue": ["b5,300 > i5 b5"],
    "AxpyV2": ["f9,30 f9,30 f > f9,30", "h99 h99 h > h99"],
    "Conv2D": ["@h2,1,20,20,16 #h25,2,16,16 f32 > @f2,2,9,9,16", "f2,3,8,8 f5,3,3,3 > f2,5,8,8"],
    "Conv2DBackpropFilter": ["@f2,1,20,20,8 i4 @f2,2,6,6,8 > #f25,1,16,8"],
    "Conv2DBackpropInputD": ["#h9,1,16,16 @h2,1,5,5,16 > @h2,1,10,10,16"],
    "Exp": ["h99 > h99"],
    "ForeachAddList": ["f3,5 f7 f3,5 f7 f > f15 f7"],
    "ForeachMulScalar": ["b3,5 b70 f > b15 b70"],
    "LogicalOr": ["t99 t99 > t99"],
    "MaxPoolGradWithArgmaxV1": ["@h2,1,13,13,16 @h2,1,6,6,16 @u2,1,9,4,16 > @h2,1,13,13,16"],
    "MaxPoolWithArgmaxV1": ["@h2,1,13,13,16 > @h2,1,7,7,16 @u2,1,9,5,16"],
    "Mul": ["h60 h60 > h3,4,5"],
    "NonZero": ["t9,30 > l40,2", "t9,30 > l2,40"],
    "Pows": ["f99 f > f99"],
    "Range": ["l l l > i99"],
    "ReluGrad": ["f9,30 f9,30 > f9,30"],
    "RotaryPositionEmbedding": ["b9,2,4,32 b9,1,1,32 b9,1,1,32 > b9,2,4,32"],
    "ScatterPaKvCache": ["b9,2,8 b3,4,2,8 i9 b9,2,8 b3,4,2,8 > b3,4,2,8 b3,4,2,8"],
    "TopKD": ["h9,300 h64 > h9,5 i9,5"],
}
_STATISTICS = "f2,4,70,8 f2,4,70,8 b"
# The graph oracle judges these, and the cpu engine has no kernel for them.
ONLY_ON_TORCH = {
    "FlashAttentionScore": [
        f"b70,2,128 b70,2,64 b70,2,64 b c b t2048,2048 > {_STATISTICS} b70,2,128",
        f"h2,4,70,32 h2,4,50,32 h2,4,50,32 > {_STATISTICS} h2,4,70,32",
    ],
    "FlashAttentionScoreGrad": [
        f"b2,70,128 b2,70,64 b2,70,64 b2,70,128 t2048,2048 {_STATISTICS} b2,70,128"
        " > b2,70,128 b2,70,64 b2,70,64 b"
    ],
    "LpNormV2": ["f9000 > f", "b9,300 > b9,1"],
    "MoeGatingTopK": ["b19,64 b64 > b19,4 i19,4 f19,64"],
    "RmsNormGrad": ["b37,2,96 b37,2,96 f37,2,1 b96 > b37,2,96 f96"],
    "RotaryPositionEmbeddingGrad": [
        "b9,2,4,32 b9,1,1,32 b9,1,1,32 - > b9,2,4,32 b b",
        "f9,2,4,32 f9,1,1,32 f9,1,1,32 f9,2,4,32 > f9,2,4,32 f9,1,1,32 f9,1,1,32",
    ],
    "SwiGluGrad": ["b37,48 b37,96 > b37,96"],
}
MADE_UP |= ONLY_ON_TORCH
