"""Files of named tensors, as their formats' own packages write them."""

import gguf
import iree.runtime


def write_gguf(path, q8=None, **tensors):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_array("words", ["a", "bc"])
    if q8 is not None:
        writer.add_tensor("q8", q8, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_irpa(path, **tensors):
    """An array of one element is stored as a splat, four times as long."""
    index = iree.runtime.ParameterIndex()
    for name, array in tensors.items():
        if array.size == 1:
            index.add_splat(name, array, 4 * array.nbytes)
        else:
            index.add_buffer(name, array)
    index.create_archive_file(str(path))
