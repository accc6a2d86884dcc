import io
import os
import random
import zipfile

import pytest

from airflow_kuberay import Job, SpecError
from airflow_kuberay.dashboard.packages import pack
from airflow_kuberay.dashboard.submission import prepare


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def names(package):
    return zipfile.ZipFile(io.BytesIO(package.content)).namelist()


def test_ignore_files_apply_as_in_git(tmp_path):
    empty = ["a.py", "a.log", ".env", "data/x", "sub/keep.log", "sub/b.log", "__pycache__/a.pyc", "notes.md"]
    write(tmp_path, {".git/HEAD": "", ".gitignore": ".env\n"} | {f"job/{name}": "" for name in empty})
    write(tmp_path, {"job/.gitignore": "\ufeff*.log\r\ndata/\r\n", "job/sub/.gitignore": "!keep.log"})
    assert names(pack(tmp_path / "job", "dir", ["*.md", ".gitignore"])) == ["a.py", "sub/keep.log"]


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    write(tmp_path, {"job/a.py": "", "shared/b.py": ""})
    (tmp_path / "job/shared").symlink_to(tmp_path / "shared")
    (tmp_path / "job/loop").symlink_to(tmp_path / "job")
    (tmp_path / "job/broken").symlink_to(tmp_path / "nowhere")
    assert names(pack(tmp_path / "job", "dir")) == ["a.py", "shared/b.py"]


def test_the_name_follows_the_content_and_not_the_time(tmp_path):
    write(tmp_path, {"a.py": "1"})
    before = pack(tmp_path, "dir").name
    os.utime(tmp_path / "a.py", (0, 0))
    assert pack(tmp_path, "dir").name == before
    write(tmp_path, {"a.py": "2"})
    assert pack(tmp_path, "dir").name != before


def test_past_rays_limit_the_largest_files_are_named(tmp_path):
    noise = random.Random(0).randbytes(2**20)
    write(tmp_path, {"a.py": "", "data/weights.bin": noise * 70, "clip.mp4": noise * 40})
    with pytest.raises(SpecError, match=r"100 MiB.*data/weights.bin \(70.0 MiB\), clip.mp4 \(40.0 MiB\).*excludes"):
        pack(tmp_path, "dir")


def test_remote_code_is_passed_on_and_the_runtime_always_travels(tmp_path):
    submission = prepare(Job("x", working_dir="s3://b/code.zip", py_modules=["gs://b/m.zip"]), tmp_path)
    [runtime] = submission.packages
    assert submission.runtime_env == {"working_dir": "s3://b/code.zip", "py_modules": ["gs://b/m.zip", runtime.uri]}
    assert "airflow_kuberay_runtime/__init__.py" in names(runtime)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_as_pip_reads_it(tmp_path, encoding):
    text = "# all\r\ntimm==1.0  # models\r\n\r\n-r more/base.txt\r\nx @ https://h/x.zip#sha256=0 \\\r\n --hash=a"
    write(tmp_path, {"requirements.txt": text.encode(encoding), "more/base.txt": "numpy"})
    packages = prepare(Job("x", pip="requirements.txt"), tmp_path).runtime_env["pip"]["packages"]
    assert packages == ["timm==1.0", "numpy", "x @ https://h/x.zip#sha256=0  --hash=a"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"working_dir": "absent"}, "Job.working_dir = 'absent': .* does not exist"),
        ({"working_dir": "loop.txt"}, "must be a folder or a .zip"),
        ({"working_dir": ".", "excludes": ["*"]}, "has no files"),
        ({"pip": "absent.txt"}, "Job.pip: cannot read"),
        ({"pip": "loop.txt"}, "includes itself"),
        ({"pip": ["./a.whl"]}, "the job has none"),
    ],
)
def test_files_that_will_not_do(tmp_path, fields, message):
    write(tmp_path, {"loop.txt": "-r loop.txt"})
    with pytest.raises(SpecError, match=message):
        prepare(Job("x", **fields), tmp_path)
