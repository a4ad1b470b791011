"""examples/stream_speech.py: one exported program carries its state from segment to segment."""

import dataclasses

import numpy as np
import pytest
import soundfile
import stream_speech
import torch
from audio_visual import (
    LIPS_DEVIATION,
    LIPS_MEAN,
    MOST_TOKENS_IN_FRAME,
    Sizes,
    StreamingRecognizer,
)

import firesteel
from benchmarks.workloads.speech import random_segment, talkative_model

pytestmark = pytest.mark.usefixtures("without_gradients")

# The left context is longer than a segment, so it fills over two calls.
TINY = Sizes(
    picture=16,
    channels=2,
    fusion=24,
    features=12,
    width=8,
    heads=2,
    feed_forward=16,
    layers=2,
    segment=4,
    left_context=6,
    encoding=16,
    predictor=8,
    predictor_layers=1,
    symbols=7,
)
WITH_MEMORY = dataclasses.replace(TINY, right_context=1, memories=2)


def recording(count, sizes=TINY):
    return [random_segment(sizes) for _ in range(count)]


def model_of(sizes):
    """It is the same each time."""
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        return talkative_model(sizes, recording(8, sizes), tokens_in_frame=1.5)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("stream") / "stream.pt2"
    stream_speech.export(model_of(WITH_MEMORY), path)
    return path


def assert_streams_as_eager(program, model, segments):
    counts = set()
    for segment in segments:
        tokens, encodings = program(*segment)
        expected_tokens, expected = model(*segment)
        np.testing.assert_allclose(encodings, expected, atol=1e-4)
        assert tokens.tolist() == expected_tokens.tolist()
        counts.add(len(tokens))
    return counts


def test_each_segment_gives_eagers_tokens_and_encodings(exported):
    program, first, second = firesteel.load(exported), recording(8), recording(2)
    model, other = model_of(WITH_MEMORY), program.clone()
    assert len(assert_streams_as_eager(program, model, first[:6])) > 2
    # A clone serves another speaker in between, and a reset begins anew.
    assert_streams_as_eager(other, model_of(WITH_MEMORY), second)
    assert_streams_as_eager(program, model, first[6:])
    program.reset()
    assert_streams_as_eager(program, model_of(WITH_MEMORY), second)


def test_the_front_ends_give_what_they_would_for_the_whole_recording():
    model, segments = model_of(TINY), recording(3)
    sound, lips = (torch.cat(parts) for parts in zip(*segments, strict=True))
    seen = model.video_frontend((lips / 255 - LIPS_MEAN) / LIPS_DEVIATION)
    whole = model.fusion.sequential(torch.cat([seen, model.audio_frontend(sound)[1:-1]], 1))
    streamed = torch.cat([model.features(*segment) for segment in segments])
    torch.testing.assert_close(streamed[2 * model.delay :], whole, rtol=1e-4, atol=1e-4)


def greedy_search(encodings, predict, join, blank):
    """Frame by frame, as Graves has it."""
    tokens, (prediction, state) = [], predict(blank, None)
    for encoding in encodings:
        for _ in range(MOST_TOKENS_IN_FRAME):
            if (token := int(join(encoding, prediction).argmax())) == blank:
                break
            tokens.append(token)
            prediction, state = predict(token, state)
    return tokens


def test_the_search_is_the_greedy_one_over_all_segments():
    model, encodings = StreamingRecognizer(TINY), torch.randn(40, TINY.encoding)
    model.model.joiner.linear.bias[-1] += 0.7
    parts, start = model.model, model.predictor_state.clone()
    expected = greedy_search(
        encodings,
        lambda token, state: parts.predictor(
            torch.tensor([token]), start if state is None else state
        ),
        lambda encoding, prediction: parts.joiner.linear((encoding + prediction).relu()),
        model.blank,
    )
    assert torch.cat([model.search(part) for part in encodings.split(4)]).tolist() == expected
    assert 5 < len(expected) < 35 * MOST_TOKENS_IN_FRAME


def test_the_command_prints_each_segment_and_refuses_pictures_that_will_not_do(
    exported, tmp_path, capsys
):
    def run(lips):
        np.save(tmp_path / "lips.npy", lips)
        stream_speech.main(
            ["run", *map(str, (exported, tmp_path / "a.wav", tmp_path / "lips.npy"))]
        )

    soundfile.write(tmp_path / "a.wav", np.sin(np.arange(3200.0)), 8000)
    run(np.zeros((10, 20, 18), "uint8"))
    assert [line[:6] for line in capsys.readouterr().out.splitlines()] == [
        "0.16 s",
        "0.32 s",
        "0.48 s",
    ]
    for lips, message in (
        (np.zeros((10, 16, 16, 3), "uint8"), "grey pictures"),
        (np.zeros((10, 16, 16)), "holds float64"),
        (np.zeros((30, 16, 16), "uint8"), "the sound lasts 0.4 s"),
    ):
        with pytest.raises(SystemExit, match=message):
            run(lips)


@pytest.mark.long
@pytest.mark.parametrize("sizes", [TINY, WITH_MEMORY])
def test_the_exported_transducer_is_torchaudios(sizes, tmp_path):
    from benchmarks.workloads.speech import torchaudio_twin

    model = model_of(sizes)
    stream_speech.export(model, tmp_path / "stream.pt2")
    program, twin = firesteel.load(tmp_path / "stream.pt2"), torchaudio_twin(model)
    one, state, tokens, encodings = torch.tensor([1]), None, [], []
    for segment in recording(6):
        features = torch.cat([model.waiting, model.features(*segment)])
        model.waiting = features[sizes.segment :]
        expected, _, state = twin.transcribe_streaming(features[None], one * len(features), state)
        found, actual = program(*segment)
        np.testing.assert_allclose(actual, expected[0], atol=1e-4)
        tokens += found.tolist()
        encodings += expected[0]
    assert tokens == greedy_search(
        encodings,
        lambda token, state: twin.predict(torch.tensor([[token]]), one, state)[::2],
        lambda encoding, prediction: twin.join(encoding[None, None], one, prediction, one)[0],
        model.blank,
    )
    assert tokens


@pytest.mark.long
def test_the_command_exports_a_checkpoint_at_the_recipes_size(tmp_path):
    model = talkative_model(Sizes(), recording(2, Sizes()), 0.15)
    torch.save({"state_dict": model.state_dict()}, tmp_path / "model.pth")
    path = tmp_path / "stream.pt2"
    stream_speech.main(["export", str(path), f"--checkpoint={tmp_path / 'model.pth'}"])
    assert_streams_as_eager(firesteel.load(path), model, recording(2, Sizes()))
