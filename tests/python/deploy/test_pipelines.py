"""Whole pipelines in one file each, on inputs of other sizes and values than their examples."""

import pytest
import torch
import torchvision
import transformers
from exporting import Function, assert_same, check, save
from harness import needs_torch
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)
from torchvision.models import detection
from transformers.models.mixtral import modeling_mixtral

import firesteel

pytestmark = pytest.mark.usefixtures("without_gradients")
DYNAMIC = torch.export.Dim.DYNAMIC
LONG = pytest.mark.long
BOTH_FORMS = pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=LONG)])
PART_THEN_WHOLE = [(False, False), *(pytest.param(True, x, marks=LONG) for x in (False, True))]


@pytest.mark.parametrize(("decodes", "decompose"), PART_THEN_WHOLE)
def test_whisper_with_its_log_mel(tmp_path, decodes, decompose):
    extractor = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        decoder_start_token_id=1,
        vocab_size=40,
        num_mel_bins=16,
        d_model=16,
        max_source_positions=50,
        init_std=0.2,
    )

    def model(module, samples, tokens):
        padded = torch.nn.functional.pad(samples, (0, extractor.n_samples - samples.shape[1]))
        spectrum = torch.stft(padded, 400, 160, window=torch.hann_window(400), return_complex=True)
        mel = (module.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        mel = (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4
        if not decodes:
            return mel, module.whisper.model.encoder(mel).last_hidden_state
        return mel, module.whisper(mel, decoder_input_ids=tokens, use_cache=False).logits

    module = Function(
        model,
        whisper=transformers.WhisperForConditionalGeneration(config),
        filters=torch.nn.Buffer(torch.tensor(extractor.mel_filters.T, dtype=torch.float32)),
    ).eval()
    calls = [
        (torch.randn(batch, length) / 9, torch.randint(40, (batch, count)))
        for batch, length, count in [(2, 9000, 4), (3, 15999, 9), (1, 500, 1)]
    ]
    axes = ({0: DYNAMIC, 1: DYNAMIC},) * 2
    program = check(tmp_path, module, *calls, sizes=axes, decompose=decompose, tolerance=1e-3)
    features = extractor(calls[1][0].numpy(), sampling_rate=16000).input_features
    assert_same(program(*calls[1])[0], torch.as_tensor(features), 1e-3)


@LONG  # test_pipeline_examples.py has the same network.
@pytest.mark.parametrize("decompose", [False, True])
def test_wav2vec2_with_its_collapse(tmp_path, decompose):
    config = transformers.Wav2Vec2Config(
        vocab_size=5,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=(8,) * 7,
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.5,
    )

    def model(module, samples):
        best = module.network(samples[None]).logits[0].argmax(1)
        tokens, counts = best.unique_consecutive(return_counts=True)
        return tokens[tokens != 0], (counts.cumsum(0) - counts)[tokens != 0]

    module = Function(model, network=transformers.Wav2Vec2ForCTC(config)).eval()
    calls = [(torch.randn(length),) for length in (8000, 1000, 23456)]
    program = check(tmp_path, module, *calls, sizes=({0: DYNAMIC},), decompose=decompose)
    assert len(program(*calls[2])[0]) > 5


def batched_nms(boxes, scores, classes, threshold):
    """torchvision's own asks in Python how many boxes there are, which export cannot answer."""
    step = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1
    return torchvision.ops.nms(boxes + (classes * step)[:, None], scores, threshold)


def check_detector(folder, monkeypatch, module, *calls, **options):
    with monkeypatch.context() as patch:
        patch.setattr(torchvision.ops.boxes, "batched_nms", batched_nms)
        program = firesteel.load(save(folder / "model.pt2", module, calls[0], **options))
    counts = set()
    for args in calls:
        expected = module(*args)
        assert_same(program(*args), expected, 1e-3)
        counts.add(len(expected[0]))
    assert len(counts) > 2


@BOTH_FORMS
def test_the_head_of_faster_rcnn(tmp_path, monkeypatch, decompose):
    heads = detection.roi_heads.RoIHeads(
        None,
        detection.faster_rcnn.TwoMLPHead(4 * 3 * 3, 16),
        detection.faster_rcnn.FastRCNNPredictor(16, 4),
        *(0.5, 0.5, 512, 0.25, None),
        score_thresh=0.4,
        nms_thresh=0.3,
        detections_per_img=12,
    )

    def model(module, features, proposals):
        pooled = torchvision.ops.roi_align(features, [proposals], 3, 0.25, 2)
        logits, deltas = module.heads.box_predictor(module.heads.box_head(pooled))
        size = features.shape[2] * 4, features.shape[3] * 4
        found = module.heads.postprocess_detections(logits, deltas, [proposals], [size])
        return [of_images[0] for of_images in found]

    def call(side, count, scale):
        corners = torch.rand(count, 2) * side * 3
        proposals = torch.cat([corners, corners + 2 + torch.rand(count, 2) * side], 1)
        return torch.randn(1, 4, side, side + 3) * scale, proposals

    calls = call(10, 20, 20), call(7, 4, 30), call(16, 90, 30), call(9, 5, 0)
    sizes = ({2: DYNAMIC, 3: DYNAMIC}, {0: DYNAMIC})
    module = Function(model, heads=heads).eval()
    check_detector(tmp_path, monkeypatch, module, *calls, sizes=sizes, decompose=decompose)


@LONG
@pytest.mark.parametrize("decompose", [False, True])
def test_the_postprocessing_of_retinanet(tmp_path, monkeypatch, decompose):
    backbone = torch.nn.Identity()
    backbone.out_channels = 4
    network = detection.RetinaNet(backbone, 3, score_thresh=0.8, topk_candidates=15)

    def model(logits, deltas, anchors):
        outputs = {"cls_logits": [logits, logits[:, ::2] - 1]}
        outputs["bbox_regression"] = [deltas, deltas[:, ::2]]
        found = network.postprocess_detections(outputs, [[anchors, anchors[::2] * 2]], [(99, 80)])
        return list(found[0].values())

    def call(count, shift):
        corners = torch.rand(count, 2) * 40
        anchors = torch.cat([corners, corners + 20], 1)
        return torch.randn(1, count, 3) + shift, torch.randn(1, count, 4) / 5, anchors

    calls = call(30, 0), call(200, 1), call(8, 0), call(12, -9)
    sizes = ({1: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
    check_detector(tmp_path, monkeypatch, model, *calls, sizes=sizes, decompose=decompose)


@pytest.mark.parametrize(("attends", "decompose"), PART_THEN_WHOLE)
@pytest.mark.parametrize("experts", ["grouped_mm", pytest.param("batched_mm", marks=LONG)])
def test_a_mixtral_layer(tmp_path, experts, attends, decompose):
    config = transformers.MixtralConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=4,
        initializer_range=0.2,
        experts_implementation=experts,
    )

    def model(module, x):
        if not attends:
            return module.network.layers[0].mlp(x)
        return module.network(inputs_embeds=x, use_cache=False).last_hidden_state

    module = Function(model, network=modeling_mixtral.MixtralModel(config)).eval()
    calls = [(torch.randn(*shape, 32),) for shape in [(2, 6), (1, 1), (3, 40)]]
    sizes = ({0: DYNAMIC, 1: DYNAMIC},)
    check(tmp_path, module, *calls, sizes=sizes, decompose=decompose, tolerance=1e-4)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, pytest.param(torch.nn.GRU, marks=LONG)])
@needs_torch("2.14", "PyTorch's loop gives the final state an axis too many")
def test_a_bidirectional_recurrent_layer_of_any_length(tmp_path, monkeypatch, kind):
    for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        monkeypatch.setattr(operator, "_dispatch_cache", {})  # It keeps the first definition used.
    module = kind(5, 8, bidirectional=True, batch_first=True).eval()
    calls = [(torch.randn(*shape, 5),) for shape in [(2, 6), (1, 1), (3, 70)]]
    sizes = ({0: DYNAMIC, 1: DYNAMIC},)
    # Without these, export unrolls the layer to learn its shapes, and so fixes the length.
    with register_lstm_while_loop_decomposition(), register_gru_while_loop_decomposition():
        path = save(tmp_path / "model.pt2", module, calls[0], sizes=sizes)
    program = firesteel.load(path)
    for args in calls:
        assert_same(program(*args), module(*args))
