import pytest
from llm.language_models import make, start

from firesteel.llm._export import export_model


@pytest.fixture(scope="session")
def llama():
    # As a checkpoint in bfloat16 does, so that its weights are kept narrow.
    model = make("llama", tie_word_embeddings=True)
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model


@pytest.fixture(scope="session")
def llama_folder(llama, tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("llama")
    export_model(llama, folder)
    return folder


@pytest.fixture(scope="module")
def native(llama_folder):
    engine = start(llama_folder)
    yield engine
    engine.close()
