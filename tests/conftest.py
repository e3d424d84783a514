import gc
import os
import shutil
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from riparian.kernels.cpu import backend
from support import encoders, pictures, siglip, tiny
from support.backends import TRITON
from support.commands import skip_or_fail

pytest.register_assert_rewrite("support.exactly_once")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=20)
settings.load_profile("seeded")

for name in ("DEVICE", "ISA", "MAX_BATCH_TOKENS", "CACHE_MB", "TENSOR_PARALLEL"):
    os.environ.pop(f"RIPARIAN_{name}", None)
# Waiting threads spin, which takes the cores from other tests. A test that is about threads asks for its own number.
os.environ.update(RIPARIAN_THREADS="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
if TRITON != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # golden digests are the CPU's
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton, as transformers may

SLOW_FIXTURES = {"brokers", "java", "browser", "hybrid_model", "taught"}  # Kafka, Chromium, transformers and training
LONGEST_FILES = {"test_chaos.py", "test_cluster.py", "test_compile.py", "test_install.py", "test_architectures.py"}


def pytest_collection_modifyitems(config, items):
    add_marks(items)
    if hasattr(config, "workerinput"):  # Only the workers of xdist have this.
        put_long_files_first(items)


def pytest_collection_finish():
    """Keeps the garbage collector from walking over all that torch and the tests have imported, again and again."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Triton reports as leaked whatever is still frozen at the exit.


def put_long_files_first(items):
    """A long file that started last would leave the other workers idle. The number of slow tests is the estimate."""
    slow_tests = {(item.path, item.originalname) for item in items if item.get_closest_marker("slow")}
    counts = Counter(path for path, _ in slow_tests)
    items.sort(key=lambda item: (item.path.name not in LONGEST_FILES, -counts[item.path], item.path))


def add_marks(items):
    """Marks each test that is given Triton's device, and marks as slow each that needs Triton or a slow fixture.

    Other such tests carry their marks themselves.
    """
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(value == TRITON for value in parameters if isinstance(value, str)):
            item.add_marker(pytest.mark.triton)
        if item.get_closest_marker("triton") or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def one_thread_by_default():
    """Does for the back ends in this process what RIPARIAN_THREADS does for commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "usable_cores", lambda: 1)
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.write_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    return pictures.write_idefics3(tmp_path_factory.mktemp("idefics3"))


@pytest.fixture(scope="session")
def hybrid_model(tmp_path_factory):
    """This model has experts and a vision tower."""
    from support.qwen import write_qwen

    return write_qwen(tmp_path_factory.mktemp("qwen3_5_moe"), "qwen3_5_moe")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return encoders.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def frame_encoder(tmp_path_factory):
    return siglip.write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def taught(tmp_path_factory, encoder):
    from support.students import write_students

    return write_students(tmp_path_factory.mktemp("taught"), encoder)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        skip_or_fail("needs chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def task_file(tmp_path, model):
    return tiny.write_task(tmp_path / "task.toml", model)
