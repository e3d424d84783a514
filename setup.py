"""Builds the C extensions. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

for name in ("schemas", "kernels", "engine", "stream_worker", "replay", "learning", "reports"):
    if not Path("src/riparian", name).is_dir():
        raise SystemExit(
            f"src/riparian/{name} must be a symbolic link to ../../{name}. "
            "Clone again with `git clone -c core.symlinks=true`."
        )

LOG_MASK = Path("src/riparian/stream_worker/events/log_mask")
KERNELS = Path("src/riparian/kernels/cpu")
STUDENT = Path("src/riparian/kernels/student")

setup(
    ext_modules=[
        Extension(
            "riparian.stream_worker.events._log_mask",
            sources=sorted(map(str, LOG_MASK.glob("*.c"))),
            depends=sorted(map(str, LOG_MASK.glob("*.h"))),
            extra_compile_args=["-std=gnu11", "-O3", "-fvisibility=hidden"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        ),
        Extension(
            "riparian.kernels.cpu._native",
            sources=sorted(map(str, KERNELS.rglob("*.c"))),
            depends=sorted(map(str, KERNELS.rglob("*.h"))),
            # These come after the user's CFLAGS, and so win: a contracted or reordered sum would change the bits.
            extra_compile_args=[
                "-std=gnu11",
                "-O3",
                "-ffp-contract=off",
                "-fno-fast-math",
                "-fno-math-errno",
                "-fvisibility=hidden",
            ],
            libraries=["m", "pthread"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        ),
        Extension(
            "riparian.kernels.tabular._native",
            sources=sorted(map(str, Path("src/riparian/kernels/tabular").glob("*.c"))),
            depends=["src/riparian/kernels/tabular/module.h"],
            extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-fast-math", "-fvisibility=hidden"],
            libraries=["m"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        ),
        Extension(
            "riparian.kernels.student._native",
            sources=sorted(map(str, [*STUDENT.glob("*.c"), KERNELS / "elementary.c"])),
            depends=[str(STUDENT / "module.h"), str(KERNELS / "elementary.h")],
            extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-fast-math", "-fvisibility=hidden"],
            libraries=["m"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        ),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
