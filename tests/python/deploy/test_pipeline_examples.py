"""examples/recognize and examples/detect, on tiny random models."""

import runpy

import pytest
import soundfile
import torch
import transformers
from exporting import BUILD, CHECKOUT, command, execute

pytestmark = pytest.mark.usefixtures("without_gradients")
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


def test_speech_becomes_text_in_c(tmp_path):
    example = CHECKOUT / "examples" / "recognize"
    script = runpy.run_path(str(example / "export_recognizer.py"))
    spellings = ["", " ", "F", "É", "th"]
    config = transformers.Wav2Vec2Config(
        vocab_size=len(spellings),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_stride=(10, 10),
        conv_kernel=(12, 12),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.5,
    )
    network = transformers.Wav2Vec2ForCTC(config)
    script["export"](script["Recognizer"](network, spellings), tmp_path / "recognizer.pt2")
    command("build", "recognizer.pt2", "--output", ".", "--cpu", "native", cwd=tmp_path)
    library = ("-I.", "-L.", "-lrecognizer", f"-Wl,-rpath,{tmp_path}")
    execute("cc", "-std=c99", *STRICT, example / "recognize.c", *library, cwd=tmp_path)

    def recognize(sound, rate=16000, **options):
        soundfile.write(tmp_path / "sound.wav", sound.numpy(), rate, subtype="PCM_16")
        return execute("./a.out", "recognizer.safetensors", "sound.wav", cwd=tmp_path, **options)

    for shape in [(7001, 1), (21000, 3)]:
        sound = torch.randint(-9000, 9000, shape, dtype=torch.int16)
        features = transformers.Wav2Vec2FeatureExtractor()(
            (sound / 32768).mean(1).numpy(), sampling_rate=16000, return_tensors="pt"
        )
        tokens = network(features.input_values).logits[0].argmax(1).unique_consecutive()
        text = "".join(spellings[token] for token in tokens)
        assert len(text) > 10
        assert recognize(sound).stdout == text + "\n"
    assert "16 kHz" in recognize(sound, 8000, status=1).stderr
    assert "recognize: " in recognize(sound[:20], status=1).stderr


@pytest.mark.long  # test_pipelines.py has the head of a detector.
def test_a_photo_becomes_boxes_in_cpp(tmp_path):
    example = CHECKOUT / "examples" / "detect"
    script = runpy.run_path(str(example / "export_detector.py"))
    names = ["flint", "steel", "dry tinder"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.DetrConfig(
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
        backbone_config=transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic"
        ),
        d_model=16,
        num_queries=30,
        num_labels=len(names),
        init_std=0.4,
    )
    network = transformers.DetrForObjectDetection(config)
    network.model.query_position_embeddings.weight *= 30  # Else all queries give one box.
    detector = script["Detector"](network, names, side=32)
    script["export"](detector, tmp_path / "detector.pt2")
    library = (f"-I{CHECKOUT}/include", f"-L{BUILD}", "-lfiresteel", f"-Wl,-rpath,{BUILD}")
    execute("c++", "-std=c++17", *STRICT, example / "detect.cpp", *library, cwd=tmp_path)

    image = torch.randint(256, (97, 260, 3), dtype=torch.uint8)
    (tmp_path / "image.ppm").write_bytes(b"P6 260 97 255\n" + image.numpy().tobytes())
    scores = detector(image, torch.tensor(0.0))["scores"]
    assert 3 < len(scores) < config.num_queries
    for threshold in (scores[2:4].mean(), torch.tensor(1.0)):
        expected = detector(image, threshold)
        printed = execute("./a.out", "detector.pt2", "image.ppm", threshold.item(), cwd=tmp_path)
        rows = [line.split(maxsplit=5) for line in printed.stdout.splitlines()]
        for row, box, score, name in zip(rows, *expected.values(), strict=True):
            assert float(row[0]) == pytest.approx(score.item(), abs=1e-3)
            assert [float(word) for word in row[1:5]] == pytest.approx(box.tolist(), abs=0.1)
            assert row[5] == bytes(name.tolist()).rstrip(b"\0").decode()
