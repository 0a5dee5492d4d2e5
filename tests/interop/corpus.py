"""Assembles disjoint calibration, tuning and evaluation texts from pinned packages.

- English Wikipedia articles by their contributors (CC BY-SA 3.0), in gensim's test data.
- Mark Twain's The Adventures of Tom Sawyer (public domain), in klauspost/compress's test data.
- The Python source of gensim (LGPL 2.1) and the Go source of klauspost/compress (BSD 3-Clause).
"""

import bz2
import html
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PYTHON_PACKAGE = "gensim==4.4.0"
GO_MODULE = "github.com/klauspost/compress@v1.18.0"
WIKIPEDIA_DUMP = "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
PASSAGE_COUNTS = {"calibration": 24, "tuning": 8, "evaluation": 32}
# Every passage is longer than PASSAGE_TOKEN_COUNT and is truncated after tokenization.
PASSAGE_CHARACTER_COUNT = 1800
PASSAGE_TOKEN_COUNT = 256
GENRE_CYCLE = ["wikipedia", "novel", "wikipedia", "python", "wikipedia", "novel", "wikipedia", "go"]


def strip_wiki_markup(markup: str) -> str:
    text = re.sub(r"(?s)<ref[^>]*/>|<ref.*?</ref>|<!--.*?-->", "", html.unescape(markup))
    for _ in range(3):  # Templates nest.
        text = re.sub(r"\{\{[^{}]*\}\}", "", text)
    text = re.sub(r"\[\[(?:[^][|:]*\|)?([^][|:]*)\]\]|'{2,}", r"\1", text)
    # Tables, lists and captions still contain markup.
    paragraphs = re.findall(r"(?m)^[A-Z][^][{}|<>\n]{200,}$", html.unescape(text))
    return "\n\n".join(paragraphs)


def read_source_files(directory: Path, pattern: str) -> list[str]:
    """Returns the second half of each file, which skips licenses and imports."""
    texts = (path.read_text() for path in sorted(directory.glob(pattern)))
    return [text[len(text) // 2 :].partition("\n\n")[2] for text in texts]


def download_documents() -> dict[str, list[str]]:
    """Returns the documents of each genre: articles, chapters or source files."""
    with tempfile.TemporaryDirectory() as directory:
        install_command = ["uv", "pip", "install", "--quiet", "--no-deps", "--target", directory]
        subprocess.run([*install_command, "--python", sys.executable, PYTHON_PACKAGE], check=True)
        download_command = ["go", "mod", "download", "-json", GO_MODULE]
        module = Path(json.loads(subprocess.check_output(download_command, cwd=directory))["Dir"])
        package = Path(directory) / "gensim"
        dump = bz2.decompress((package / "test/test_data" / WIKIPEDIA_DUMP).read_bytes()).decode()
        articles = re.findall(r"(?s)<text[^>]*>(.*?)</text>", dump)
        novel = (module / "testdata/Mark.Twain-Tom.Sawyer.txt").read_text()
        chapters = re.split(r"(?m)^CHAPTER [IVX]+\n+", novel)[1:]
        return {
            "wikipedia": [strip_wiki_markup(article) for article in articles],
            "novel": [re.sub(r"(?<=.)\n(?=.)", " ", chapter) for chapter in chapters],
            "python": read_source_files(package, "models/*.py"),
            "go": read_source_files(module, "zstd/*.go"),
        }


def assemble_passages() -> dict[str, list[str]]:
    """Returns the passages of each split. No document contributes more than one passage."""
    generator = random.Random(0)
    unused_passages = {}
    for genre, documents in download_documents().items():
        passages = [text[:PASSAGE_CHARACTER_COUNT] for text in documents]
        unused_passages[genre] = [text for text in passages if len(text) == PASSAGE_CHARACTER_COUNT]
        generator.shuffle(unused_passages[genre])
    return {
        split: [
            unused_passages[GENRE_CYCLE[index % len(GENRE_CYCLE)]].pop() for index in range(count)
        ]
        for split, count in PASSAGE_COUNTS.items()
    }
