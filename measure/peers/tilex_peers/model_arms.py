# mypy: disable-error-code="import-not-found"
"""Each way to run a model, as a call with no arguments."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .model_cases import PROMPT, Case, Forward, decoder

Call = Callable[[], Any]


def exported(case: Case, folder: Path) -> Path:
    """The model in ONNX, which is kept for later runs."""
    path = folder / f"{case.name}-{torch.__version__}" / "model.onnx"
    if not path.with_suffix(".done").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.redirect_stdout(sys.stderr):
            torch.onnx.export(Forward(case, "f32").eval(), case.inputs(), path, verbose=False)
        path.with_suffix(".done").touch()
    return path


def onnxruntime_call(case: Case, threads: int, folder: Path) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(
        exported(case, folder), options, ["CPUExecutionProvider"]
    )
    feed = {
        each.name: tensor.numpy()
        for each, tensor in zip(session.get_inputs(), case.inputs(), strict=True)
    }
    return lambda: session.run(None, feed)[0]


def openvino_call(case: Case, threads: int, folder: Path) -> Call:
    # Its converter, which is not needed, would send telemetry when it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    request = (
        openvino.Core().compile_model(exported(case, folder), "CPU", options).create_infer_request()
    )
    inputs = [each.numpy() for each in case.inputs()]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def write_gguf(case: Case, path: Path) -> int:
    """With no vocabulary. Gives the number of tokens."""
    import gguf

    model, writer = case.load("f32"), gguf.GGUFWriter(path, "llama")
    config, kind = model.config, gguf.GGMLQuantizationType[case.weights.upper()]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array, own = parameter.detach().numpy(), names.get_name(name, (".weight",))
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbours, where transformers rotates the two halves of a head.
            array = (
                array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
                .swapaxes(1, 2)
                .reshape(array.shape)
            )
        if array.ndim == 1:
            writer.add_tensor(own, array)
        else:
            writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return int(config.vocab_size)


def llama_call(case: Case, threads: int, folder: Path) -> Call:
    import llama_cpp as llama

    if (
        b"AVX2 = 1" not in llama.llama_print_system_info()
        and b"NEON = 1" not in llama.llama_print_system_info()
    ):
        raise ValueError(
            "llama.cpp was built with no vector instructions; install it with pip, from source"
        )
    path = folder / f"{case.name}.gguf"
    vocabulary, options = write_gguf(case, path), llama.llama_context_default_params()
    options.n_threads = options.n_threads_batch = threads
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    context, tokens = llama.llama_init_from_model(model, options), case.tokens()[0].tolist()

    def feed(*some: int) -> None:
        array = (llama.llama_token * len(some))(*some)
        if llama.llama_decode(context, llama.llama_batch_get_one(array, len(some))):
            raise ValueError("llama.cpp failed to decode")

    def decode() -> Any:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, PROMPT, -1)
        for token in tokens[PROMPT:]:
            feed(token)
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))

    feed(*tokens[:PROMPT])
    return decode


def prepare(arm: str, case: Case, threads: int, folder: Path) -> Call:
    """What is compiled at its first call is not compiled yet. `exact` is the reference."""
    others = {"onnxruntime": onnxruntime_call, "openvino": openvino_call, "llama.cpp": llama_call}
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if arm in others:
        return others[arm](case, threads, folder)
    backend: Any = "inductor"
    if arm == "tilex":
        import tilex.torch

        backend = tilex.torch.backend
        if case.decodes:
            return decoder(case, backend)
    elif arm.startswith("inductor"):
        from .inductor import vector_isa

        vector_isa()
    model: Any = Forward(case, "f32" if arm in ("exact", "inductor-f32") else case.weights)
    return partial(
        model if arm in ("exact", "eager") else torch.compile(model, backend=backend),
        *case.inputs(),
    )
