"""The examples for chat, speech and segmentation, on tiny random models in a local folder."""

import io
import json

import chat
import numpy as np
import pictures
import pytest
import segment
import soundfile
import torch
import transcribe
import transformers
from harness import Activity
from PIL import ExifTags, Image


def assert_as_in_eager(run):
    with torch.compiler.set_stance("force_eager"):
        expected = run()
    activity = Activity()
    assert run() == expected
    assert activity.native_calls > 0
    assert not activity.fallbacks
    return expected, activity


def test_chat_samples_eagers_replies_and_forgets_old_turns(tmp_path, monkeypatch, capsys):
    config = transformers.GPT2Config(vocab_size=131, n_positions=64, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer(extra_ids=0).save_pretrained(tmp_path)

    def run():
        monkeypatch.setattr("sys.stdin", io.StringIO(f"Hi\n\n{'long ' * 20}\nFire?\nAnd flint?\n"))
        chat.main([f"--model={tmp_path}", "--reply=8", "--top-k=20", "--top-p=0.8", "--seed=1"])
        replies, notes = capsys.readouterr()
        assert notes.count(" tokens in ") == 3
        assert "more than 56 tokens" in notes
        return replies

    replies, activity = assert_as_in_eager(run)
    assert len(set(replies)) > 8
    assert activity.graphs == 2


def test_transcription_of_a_long_stereo_recording(tmp_path, monkeypatch, capsys):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"FLINT"]
    (tmp_path / "vocab.json").write_text(json.dumps({c: i for i, c in enumerate(letters)}))
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(sampling_rate=1000),
        transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json"),
    ).save_pretrained(tmp_path)
    config = transformers.Wav2Vec2Config(
        vocab_size=len(letters),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_stride=(10, 10),
        conv_kernel=(12, 12),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)
    sound = torch.rand(45 * 2205, 2).numpy() - 0.5
    soundfile.write(tmp_path / "sound.wav", sound, 2205, subtype="PCM_24")

    def run():
        transcribe.main([str(tmp_path / "sound.wav"), f"--model={tmp_path}"])
        text, notes = capsys.readouterr()
        assert "45.0 of 45.0 s" in notes
        return text

    text, activity = assert_as_in_eager(run)
    assert len(text) > 50
    assert activity.native_calls == 3

    (tmp_path / "words.txt").write_text("flint\nlit\ntin\n")
    soundfile.write(tmp_path / "sound.wav", sound[:5000], 2205)
    arguments = [str(tmp_path / "sound.wav"), f"--model={tmp_path}", "--word-score=3"]
    with torch.compiler.set_stance("force_eager"):
        transcribe.main([*arguments, f"--lexicon={tmp_path}/words.txt"])
    assert set() < set(capsys.readouterr().out.split()) <= {"flint", "lit", "tin"}
    with pytest.raises(SystemExit, match="a WAV recording, not a KenLM binary or an ARPA model"):
        transcribe.main([*arguments, f"--language-model={tmp_path}/sound.wav"])


def test_sound_that_will_not_do(tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    (tmp_path / "text.wav").write_text("not a sound")
    for name, message in (("empty", "less than"), ("text", "as sound"), ("missing", "No such")):
        with pytest.raises(SystemExit, match=message):
            transcribe.read_sound(tmp_path / f"{name}.wav", 16000)


def test_segmentation_lays_eagers_classes_over_the_photo(tmp_path, capsys):
    stages = {"depths": [1], "sr_ratios": [2], "hidden_sizes": [16], "num_attention_heads": [2]}
    config = transformers.SegformerConfig(
        **stages, num_encoder_blocks=1, decoder_hidden_size=16, num_labels=5, initializer_range=0.5
    )
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(tmp_path)
    transformers.SegformerImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    Image.fromarray(torch.randint(256, (30, 50, 3)).byte().numpy()).save(tmp_path / "photo.jpg")

    def run():
        output = tmp_path / "overlay.png"
        segment.main([str(tmp_path / "photo.jpg"), f"--model={tmp_path}", f"--output={output}"])
        return Image.open(output).size, output.read_bytes(), capsys.readouterr().out

    (size, _, legend), _ = assert_as_in_eager(run)
    assert size == (50, 30)
    assert legend.count("LABEL_") > 1


def test_pictures_as_cameras_and_scanners_save_them(tmp_path):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.new("CMYK", (4, 2)).save(tmp_path / "turned.jpg", exif=turned)
    assert pictures.read_picture(tmp_path / "turned.jpg").size == (2, 4)
    Image.new("I;16", (1, 1), 100 * 257).save(tmp_path / "deep.png")
    assert pictures.read_picture(tmp_path / "deep.png").getpixel((0, 0)) == (100, 100, 100)
